/* syscall(), by which programs such as Node reach the kernel past the other entry points. */
#include "base/clock.h"
#include "base/os/own_fd.h"
#include "base/os/self.h"
#include "preload/export.h"
#include "preload/memory.h"
#include "preload/sandbox.h"
#include "socket/call/descriptors.h"
#include "wait/outcome.h"
#include "wait/uring.h"

#include <linux/seccomp.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>

union argument {
    long number;
    int fd;
    unsigned bits;
    size_t size;
    void *pointer;
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an int is the low half of an argument");

static long in_kernel(long number, const union argument *a)
{
    return REAL(syscall)(number, a[0].number, a[1].number, a[2].number, a[3].number, a[4].number,
                         a[5].number);
}

static long move_data(long number, const union argument *a)
{
    switch (number) {
    case SYS_read:
        return read(a[0].fd, a[1].pointer, a[2].size);
    case SYS_write:
        return write(a[0].fd, a[1].pointer, a[2].size);
    case SYS_readv:
        return readv(a[0].fd, a[1].pointer, a[2].fd);
    case SYS_writev:
        return writev(a[0].fd, a[1].pointer, a[2].fd);
    case SYS_preadv2:
        return preadv2(a[0].fd, a[1].pointer, a[2].fd, a[3].number, a[5].fd);
    case SYS_pwritev2:
        return pwritev2(a[0].fd, a[1].pointer, a[2].fd, a[3].number, a[5].fd);
    case SYS_recvfrom:
        return recvfrom(a[0].fd, a[1].pointer, a[2].size, a[3].fd, (struct sockaddr *)a[4].pointer,
                        a[5].pointer);
    case SYS_sendto:
        return sendto(a[0].fd, a[1].pointer, a[2].size, a[3].fd, (struct sockaddr *)a[4].pointer,
                      a[5].bits);
    case SYS_recvmsg:
        return recvmsg(a[0].fd, a[1].pointer, a[2].fd);
    case SYS_sendmsg:
        return sendmsg(a[0].fd, a[1].pointer, a[2].fd);
    case SYS_recvmmsg:
        return recvmmsg(a[0].fd, a[1].pointer, a[2].bits, a[3].fd, a[4].pointer);
    case SYS_sendmmsg:
        return sendmmsg(a[0].fd, a[1].pointer, a[2].bits, a[3].fd);
    case SYS_sendfile:
        return sendfile(a[0].fd, a[1].fd, a[2].pointer, a[3].size);
    case SYS_splice:
        return splice(a[0].fd, a[1].pointer, a[2].fd, a[3].pointer, a[4].size, a[5].bits);
    default:
        return in_kernel(number, a);
    }
}

/* A mask as the kernel takes it. pselect6 passes this behind one more pointer. */
struct sized_mask {
    const sigset_t *mask;
    size_t size;
};

static bool kernel_takes(struct sized_mask mask)
{
    return !mask.mask || mask.size == _NSIG / 8;
}

/* The kernel passes over a timeout that is read-only, which only a call that writes can tell. */
static void write_back(void *timeout, struct timespec left)
{
    const int saved_errno = errno;

    if (sys_call(SYS_clock_gettime, CLOCK_MONOTONIC, timeout) == 0)
        memcpy(timeout, &left, sizeof left);
    errno = saved_errno;
}

/* Unlike libc's wrappers, these two calls write back the time that is left. */
static long wait_and_count_down(long number, const union argument *a)
{
    const bool polls = number == SYS_ppoll;
    struct timespec *timeout = a[polls ? 2 : 4].pointer;
    struct sized_mask mask = {polls ? a[3].pointer : NULL, a[4].size};

    if (!polls && !pointer_is_null(a[5].pointer))
        mask = *(const struct sized_mask *)a[5].pointer;
    if (!kernel_takes(mask) || pointer_is_stray(mask.mask) || !timeout_is_valid(timeout) ||
        (!polls && pointer_is_stray(a[5].pointer)))
        return in_kernel(number, a);

    const uint64_t began = clock_now();
    const int result =
        polls ? ppoll(a[0].pointer, a[1].bits, timeout, mask.mask)
              : pselect(a[0].fd, a[1].pointer, a[2].pointer, a[3].pointer, timeout, mask.mask);

    if (timeout && (timeout->tv_sec || timeout->tv_nsec))
        write_back(timeout, timeout_left(*timeout, began));
    return result;
}

#ifdef SYS_select
/* Some judge a timeout only after the carry. A set that is not there ends the call if it passes. */
static bool kernel_takes_negative(struct timeval timeout)
{
    const int saved_errno = errno;
    const bool takes =
        sys_call(SYS_select, 1, sizeof(long), NULL, NULL, &timeout) < 0 && errno == EFAULT;

    errno = saved_errno;
    return takes;
}

/* The kernel carries microseconds over into seconds, where libc's wrapper cuts them short. */
static long select_with_carry(const union argument *a)
{
    struct timeval *timeout = a[4].pointer;

    if (pointer_is_stray(timeout))
        return in_kernel(SYS_select, a);

    struct timeval left = timeout ? *timeout : (struct timeval){0};
    const bool runs = timerisset(&left);

    if ((left.tv_sec < 0 || left.tv_usec < 0) && !kernel_takes_negative(left))
        return in_kernel(SYS_select, a);
    if (left.tv_sec <= INT32_MAX && left.tv_sec >= INT32_MIN)
        left = (struct timeval){left.tv_sec + left.tv_usec / 1000000, left.tv_usec % 1000000};

    const int result =
        select(a[0].fd, a[1].pointer, a[2].pointer, a[3].pointer, timeout ? &left : NULL);

    /* The two kinds of time have one layout. */
    if (runs)
        write_back(timeout, (struct timespec){left.tv_sec, left.tv_usec});
    return result;
}
#endif

static long wait_for_events(long number, const union argument *a)
{
    if ((number == SYS_epoll_pwait || number == SYS_epoll_pwait2) &&
        !kernel_takes((struct sized_mask){a[4].pointer, a[5].size}))
        return in_kernel(number, a);
    switch (number) {
#ifdef SYS_poll
    case SYS_poll:
        return poll(a[0].pointer, a[1].bits, a[2].fd);
    case SYS_select:
        return select_with_carry(a);
    case SYS_epoll_wait:
        return epoll_wait(a[0].fd, a[1].pointer, a[2].fd, a[3].fd);
#endif
    case SYS_ppoll:
    case SYS_pselect6:
        return wait_and_count_down(number, a);
    case SYS_epoll_ctl:
        return epoll_ctl(a[0].fd, a[1].fd, a[2].fd, a[3].pointer);
    case SYS_epoll_pwait:
        return epoll_pwait(a[0].fd, a[1].pointer, a[2].fd, a[3].fd, a[4].pointer);
    case SYS_epoll_pwait2:
        return epoll_pwait2(a[0].fd, a[1].pointer, a[2].fd, a[3].pointer, a[4].pointer);
    default:
        return move_data(number, a);
    }
}

static long control_descriptor(long number, const union argument *a)
{
    switch (number) {
    case SYS_close:
        return close(a[0].fd);
    case SYS_close_range:
        return close_range(a[0].bits, a[1].bits, a[2].fd);
    case SYS_dup:
        return dup(a[0].fd);
#ifdef SYS_dup2
    case SYS_dup2:
        return dup2(a[0].fd, a[1].fd);
#endif
    case SYS_dup3:
        return dup3(a[0].fd, a[1].fd, a[2].fd);
    case SYS_fcntl:
        return fcntl(a[0].fd, a[1].fd, a[2].number);
    case SYS_ioctl:
        return ioctl(a[0].fd, a[1].size, a[2].pointer);
    case SYS_shutdown:
        return shutdown(a[0].fd, a[1].fd);
    case SYS_setsockopt:
        return setsockopt(a[0].fd, a[1].fd, a[2].fd, a[3].pointer, a[4].bits);
    case SYS_getsockopt:
        return getsockopt(a[0].fd, a[1].fd, a[2].fd, a[3].pointer, a[4].pointer);
    case SYS_connect:
        return connect(a[0].fd, (struct sockaddr *)a[1].pointer, a[2].bits);
    case SYS_accept4:
        return accept4(a[0].fd, (struct sockaddr *)a[1].pointer, a[2].pointer, a[3].fd);
    default:
        return wait_for_events(number, a);
    }
}

/* Unlike libc's own versions of these calls, syscall() is no cancellation point. */
static long on_descriptor(long number, const union argument *a)
{
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    const long result = control_descriptor(number, a);
    pthread_setcancelstate(cancel_state, NULL);
    return result;
}

/* libseccomp probes the kernel with calls that are meant to fail. */
static bool installs_filter(const union argument *a)
{
    return (a[0].bits == SECCOMP_SET_MODE_STRICT && a[1].bits == 0 && !a[2].pointer) ||
           (a[0].bits == SECCOMP_SET_MODE_FILTER && !pointer_is_null(a[2].pointer));
}

static long copy_process(long number, const union argument *a)
{
    /* A clone3 with no arguments only asks whether the kernel has it. */
    if (number == SYS_clone || a[1].size > 0) {
        self_lend();
        process_abandon_all(DETAIL_CLONE);
    }
    return in_kernel(number, a);
}

/* Not through mmap(), since an allocator that hooks it may be the caller. */
static long map_memory(long number, const union argument *a)
{
    return UNWATCHED_FOR(number == SYS_mmap ? a[3].fd : MEMORY_PRIVATE, in_kernel(number, a));
}

static long set_ring_up(const union argument *a)
{
    const long fd = in_kernel(SYS_io_uring_setup, a);

    if (fd >= 0)
        uring_track((int)fd, a[1].pointer);
    return fd;
}

static long register_with_ring(const union argument *a)
{
    const long result = in_kernel(SYS_io_uring_register, a);

    if (result >= 0)
        uring_note_registration(a[1].bits, a[2].pointer, a[3].bits);
    return result;
}

static long enter_ring(const void *a)
{
    return in_kernel(SYS_io_uring_enter, a);
}

static long dispatch(long number, const union argument *a)
{
    switch (number) {
    case SYS_futex:
    case SYS_gettid:
        return in_kernel(number, a);
    case SYS_brk:
    case SYS_mmap:
    case SYS_mremap:
        return map_memory(number, a);
    case SYS_io_uring_setup:
        return set_ring_up(a);
    case SYS_io_uring_register:
        return register_with_ring(a);
    case SYS_io_uring_enter:
        return uring_enter(a[0].fd, a[1].bits, a[3].bits, enter_ring, a);
    case SYS_seccomp:
        if (installs_filter(a))
            sandbox_enter();
        return in_kernel(number, a);
    case SYS_prctl:
        return prctl(a[0].fd, a[1].size, a[2].size, a[3].size, a[4].size);
    case SYS_unshare:
        return unshare(a[0].fd);
    case SYS_setns:
        return setns(a[0].fd, a[1].fd);
    case SYS_setuid:
    case SYS_setfsuid:
    case SYS_setgid:
    case SYS_setfsgid:
        return a[0].bits == NO_ID ? in_kernel(number, a) : SUSPENDED(in_kernel(number, a));
    case SYS_prlimit64:
        return prlimit(a[0].fd, a[1].bits, a[2].pointer, a[3].pointer);
    case SYS_setreuid:
    case SYS_setregid:
    case SYS_setresuid:
    case SYS_setresgid:
    case SYS_setgroups:
    case SYS_capset:
        return SUSPENDED(in_kernel(number, a));
    case SYS_execve:
        return execve(a[0].pointer, a[1].pointer, a[2].pointer);
    case SYS_execveat:
        return execveat(a[0].fd, a[1].pointer, a[2].pointer, a[3].pointer, a[4].fd);
    case SYS_exit_group:
        _exit(a[0].fd);
#ifdef SYS_fork
    case SYS_fork:
        return _Fork();
#endif
    case SYS_clone:
    case SYS_clone3:
        return copy_process(number, a);
    default:
        return preload_tracks_any() ? on_descriptor(number, a) : in_kernel(number, a);
    }
}

EXPORT long syscall(long number, ...)
{
    union argument arguments[6];
    va_list rest;

    va_start(rest, number);
    for (size_t i = 0; i < COUNT_OF(arguments); i++)
        arguments[i].number = va_arg(rest, long);
    va_end(rest);
    return start_is_inert() ? in_kernel(number, arguments) : dispatch(number, arguments);
}
