/* Each of libc's calls that reads, writes or waits, in one shape for its kind. */
#define IN_HARNESS
#include "tests/conformance/harness/calls.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* What _FORTIFY_SOURCE turns calls into. */
ssize_t checked_read(int fd, void *buffer, size_t size, size_t room) __asm__("__read_chk");
ssize_t checked_recv(int fd, void *buffer, size_t size, size_t room,
                     int flags) __asm__("__recv_chk");
ssize_t checked_recvfrom(int fd, void *buffer, size_t size, size_t room, int flags,
                         struct sockaddr *from, socklen_t *length) __asm__("__recvfrom_chk");
int checked_poll(struct pollfd *fds, nfds_t count, int timeout, size_t room) __asm__("__poll_chk");
int checked_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                  const sigset_t *mask, size_t room) __asm__("__ppoll_chk");

#define PARTS 3

/* Every way sees the buffer whole, in parts of which one is empty, and as a message. */
#define WAY(name, expression)                                                             \
    static ssize_t by_##name(int fd, void *buffer, size_t size)                           \
    {                                                                                     \
        struct iovec parts[PARTS] = {                                                     \
            {buffer, size / 3}, {NULL, 0}, {(char *)buffer + size / 3, size - size / 3}}; \
        struct mmsghdr batch = {.msg_hdr = {.msg_iov = parts, .msg_iovlen = PARTS}};      \
                                                                                          \
        (void)batch;                                                                      \
        return expression;                                                                \
    }

static ssize_t length_of(const struct mmsghdr *batch, int count)
{
    return count == 1 ? (ssize_t)batch->msg_len : count;
}

/* clang-format off */
#define READERS(X) \
    X(read, read(fd, buffer, size)) \
    X(read_chk, checked_read(fd, buffer, size, size)) \
    X(readv, readv(fd, parts, PARTS)) \
    X(preadv2, preadv2(fd, parts, PARTS, -1, 0)) \
    X(preadv64v2, preadv64v2(fd, parts, PARTS, -1, 0)) \
    X(recv, recv(fd, buffer, size, 0)) \
    X(recv_chk, checked_recv(fd, buffer, size, size, 0)) \
    X(recvfrom, recvfrom(fd, buffer, size, 0, NULL, NULL)) \
    X(recvfrom_chk, checked_recvfrom(fd, buffer, size, size, 0, NULL, NULL)) \
    X(recvmsg, recvmsg(fd, &batch.msg_hdr, 0)) \
    X(recvmmsg, length_of(&batch, recvmmsg(fd, &batch, 1, 0, NULL))) \
    X(syscall_read, syscall(SYS_read, fd, buffer, size))

#define WRITERS(X) \
    X(write, write(fd, buffer, size)) \
    X(writev, writev(fd, parts, PARTS)) \
    X(pwritev2, pwritev2(fd, parts, PARTS, -1, 0)) \
    X(pwritev64v2, pwritev64v2(fd, parts, PARTS, -1, 0)) \
    X(send, send(fd, buffer, size, 0)) \
    X(sendto, sendto(fd, buffer, size, 0, NULL, 0)) \
    X(sendmsg, sendmsg(fd, &batch.msg_hdr, 0)) \
    X(sendmmsg, length_of(&batch, sendmmsg(fd, &batch, 1, 0))) \
    X(syscall_write, syscall(SYS_write, fd, buffer, size))
/* clang-format on */

READERS(WAY)
WRITERS(WAY)

#define ROW(name, expression) {#name, by_##name},
const struct way readers[] = {READERS(ROW){NULL, NULL}};
const struct way writers[] = {WRITERS(ROW){NULL, NULL}};

/* One descriptor and one timeout, as each family wants them. */
struct wait {
    struct pollfd polled;
    fd_set sets[2];
    struct epoll_event event;
    int epoll;
    struct timespec precise;
    struct timeval coarse;
};

static struct wait prepare(int fd, short event, int milliseconds, bool epoll)
{
    struct wait wait = {
        .polled = {fd, event, 0},
        .event = {event, {.fd = fd}},
        .epoll = epoll ? MUST(epoll_create1(EPOLL_CLOEXEC)) : -1,
        .precise = {milliseconds / 1000, milliseconds % 1000 * 1000000L},
        .coarse = {milliseconds / 1000, milliseconds % 1000 * 1000L},
    };

    FD_SET(fd, &wait.sets[event == POLLOUT]);
    if (epoll)
        MUST(epoll_ctl(wait.epoll, EPOLL_CTL_ADD, fd, &wait.event));
    return wait;
}

static int conclude(const struct wait *wait, int result)
{
    const int error = errno;

    if (wait->epoll >= 0)
        close(wait->epoll);
    if (result > 0) {
        EQUAL(wait->event.data.fd, wait->polled.fd);
        CHECK(wait->event.events & wait->polled.events);
        CHECK(FD_ISSET(wait->polled.fd, &wait->sets[wait->polled.events == POLLOUT]));
    }
    errno = error;
    return result;
}

#define WAITER(name, takes_mask, uses_epoll, expression)                              \
    static int by_##name(int fd, short event, int milliseconds, const sigset_t *mask) \
    {                                                                                 \
        struct wait w = prepare(fd, event, milliseconds, uses_epoll);                 \
        const struct timespec *precise = milliseconds < 0 ? NULL : &w.precise;        \
        struct timeval *coarse = milliseconds < 0 ? NULL : &w.coarse;                 \
                                                                                      \
        (void)mask, (void)precise, (void)coarse;                                      \
        return conclude(&w, expression);                                              \
    }

static bool has_epoll_pwait2;

__attribute__((constructor)) static void ask_for_epoll_pwait2(void)
{
    __typeof__(&syscall) in_kernel = libc_function("syscall");

    in_kernel(SYS_epoll_pwait2, -1, NULL, 0, NULL, NULL, 0);
    has_epoll_pwait2 = errno != ENOSYS;
}

/* Before Linux 5.11 the older call takes its place. */
static int precise_epoll_wait(struct wait *w, const struct timespec *precise, int milliseconds,
                              const sigset_t *mask)
{
    return has_epoll_pwait2 ? epoll_pwait2(w->epoll, &w->event, 1, precise, mask)
                            : epoll_pwait(w->epoll, &w->event, 1, milliseconds, mask);
}

/* clang-format off */
#define WAITERS(X) \
    X(poll, false, false, poll(&w.polled, 1, milliseconds)) \
    X(poll_chk, false, false, checked_poll(&w.polled, 1, milliseconds, sizeof(w.polled))) \
    X(ppoll, true, false, ppoll(&w.polled, 1, precise, mask)) \
    X(ppoll_chk, true, false, checked_ppoll(&w.polled, 1, precise, mask, sizeof(w.polled))) \
    X(select, false, false, select(fd + 1, &w.sets[0], &w.sets[1], NULL, coarse)) \
    X(pselect, true, false, pselect(fd + 1, &w.sets[0], &w.sets[1], NULL, precise, mask)) \
    X(epoll_wait, false, true, epoll_wait(w.epoll, &w.event, 1, milliseconds)) \
    X(epoll_pwait, true, true, epoll_pwait(w.epoll, &w.event, 1, milliseconds, mask)) \
    X(epoll_pwait2, true, true, precise_epoll_wait(&w, precise, milliseconds, mask))
/* clang-format on */

WAITERS(WAITER)

#define WAITER_ROW(name, takes_mask, uses_epoll, expression) {#name, by_##name, takes_mask},
const struct waiter waiters[] = {WAITERS(WAITER_ROW){NULL, NULL, false}};

/* Before glibc 2.34, librt has some of the calls. */
void *find_in_libc(const char *name)
{
    void *function = dlsym(dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD), name);

    return function ? function : dlsym(dlopen(LIBRT_SO, RTLD_NOW), name);
}

void *libc_function(const char *name)
{
    void *function = find_in_libc(name);

    CHECK(function != NULL);
    return function;
}
