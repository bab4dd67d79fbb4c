/* poll(), select() and epoll. */
#include "base/clock.h"
#include "base/sys.h"
#include "preload/export.h"
#include "wait/epoll_control.h"
#include "wait/epoll_table.h"
#include "wait/epoll_wait.h"
#include "wait/outcome.h"
#include "wait/poll.h"

#include <sys/time.h>

/* glibc declares poll()'s array as write-only, although the call reads it. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout)
{
    if (!wait_concerns_poll(fds, (unsigned)count))
        return REAL(poll)(fds, count, timeout);
    return wait_poll(fds, (unsigned)count, deadline_after_ms(timeout), NULL);
}

EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room)
{
    if (count > room / sizeof *fds)
        __chk_fail();
    return poll(fds, count, timeout);
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                 const sigset_t *mask)
{
    if (!wait_concerns_poll(fds, (unsigned)count) || !timeout_is_valid(timeout) ||
        pointer_is_stray(mask))
        return REAL(ppoll)(fds, count, timeout, mask);
    return wait_poll(fds, (unsigned)count, deadline_after(timeout), mask);
}

EXPORT int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                       const sigset_t *mask, size_t room)
{
    if (count > room / sizeof *fds)
        __chk_fail();
    return ppoll(fds, count, timeout, mask);
}

/* As in glibc, which from 2.33 on takes only the lower half of the microseconds. */
static struct timespec timespec_of(const struct timeval *timeout)
{
    const long microseconds = __GLIBC_PREREQ(2, 33) ? (int32_t)timeout->tv_usec : timeout->tv_usec;
    const time_t carry = timeout->tv_sec >= 0 && timeout->tv_sec <= INT32_MAX;

    return (struct timespec){.tv_sec = timeout->tv_sec + carry * (microseconds / 1000000),
                             .tv_nsec = microseconds < 0 ? -1 : microseconds % 1000000 * 1000L};
}

EXPORT int select(int end, fd_set *readable, fd_set *writable, fd_set *exceptional,
                  struct timeval *timeout)
{
    struct select_sets sets = {end, readable, writable, exceptional};
    struct timespec left = timeout ? timespec_of(timeout) : (struct timespec){0};

    if (!wait_concerns_select(&sets) || !timeout_is_valid(&left))
        return REAL(select)(sets.end, readable, writable, exceptional, timeout);

    const uint64_t deadline = deadline_after(timeout ? &left : NULL);
    const uint64_t began = timeout && deadline != 0 ? clock_now() : 0;
    const int result = wait_select(&sets, deadline, NULL);

    if (began != 0) {
        left = timeout_left(left, began);
        TIMESPEC_TO_TIMEVAL(timeout, &left);
    }
    return result;
}

EXPORT int pselect(int end, fd_set *readable, fd_set *writable, fd_set *exceptional,
                   const struct timespec *timeout, const sigset_t *mask)
{
    struct select_sets sets = {end, readable, writable, exceptional};

    if (!wait_concerns_select(&sets) || !timeout_is_valid(timeout) || pointer_is_stray(mask))
        return REAL(pselect)(sets.end, readable, writable, exceptional, timeout, mask);
    return wait_select(&sets, deadline_after(timeout), mask);
}

static int tracked_set(int fd)
{
    if (fd >= 0)
        epoll_track(fd);
    return fd;
}

EXPORT int epoll_create(int size)
{
    return tracked_set(WITH_ROOM(REAL(epoll_create)(size)));
}

EXPORT int epoll_create1(int flags)
{
    return tracked_set(WITH_ROOM(REAL(epoll_create1)(flags)));
}

EXPORT int epoll_ctl(int set, int operation, int fd, struct epoll_event *event)
{
    return epoll_control(set, operation, fd, event);
}

static int real_epoll_pwait(const struct epoll_call *call)
{
    return REAL(epoll_pwait)(call->fd, call->events, call->capacity, call->timeout_ms, call->mask);
}

/* The library adds a mask when it sleeps for a second time. */
static int real_epoll_wait(const struct epoll_call *call)
{
    return call->mask ? real_epoll_pwait(call)
                      : REAL(epoll_wait)(call->fd, call->events, call->capacity, call->timeout_ms);
}

EXPORT int epoll_wait(int fd, struct epoll_event *events, int capacity, int timeout)
{
    const struct epoll_call call = {fd,   events,          capacity, deadline_after_ms(timeout),
                                    NULL, real_epoll_wait, timeout,  NULL};

    return epoll_run(&call);
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int capacity, int timeout,
                       const sigset_t *mask)
{
    const struct epoll_call call = {fd,   events,           capacity, deadline_after_ms(timeout),
                                    mask, real_epoll_pwait, timeout,  NULL};

    return epoll_run(&call);
}

static int real_epoll_pwait2(const struct epoll_call *call)
{
    return REAL(epoll_pwait2)(call->fd, call->events, call->capacity, call->timeout, call->mask);
}

/* Linux 5.11 adds it. A program that asks must not hear yes because a channel was ready. */
static bool kernel_has_epoll_pwait2(void)
{
    static _Atomic bool has;

    if (!has) {
        const int saved_errno = errno;

        sys_call(SYS_epoll_pwait2, -1, NULL, 0, NULL, NULL, _NSIG / 8);
        has = errno == EBADF || errno == EINVAL;
        errno = saved_errno;
    }
    return has;
}

EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int capacity,
                        const struct timespec *timeout, const sigset_t *mask)
{
    if (!timeout_is_valid(timeout) || !kernel_has_epoll_pwait2())
        return REAL(epoll_pwait2)(fd, events, capacity, timeout, mask);

    const struct epoll_call call = {
        fd, events, capacity, deadline_after(timeout), mask, real_epoll_pwait2, 0, timeout};

    return epoll_run(&call);
}
