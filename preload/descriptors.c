/* The calls that copy and close descriptors. */
#include "socket/call/descriptors.h"
#include "base/os/own_fd.h"
#include "base/os/self.h"
#include "base/sys.h"
#include "preload/export.h"
#include "socket/call/control.h"
#include "socket/life/escape.h"
#include "socket/life/lookup.h"
#include "stats/records.h"
#include "wait/epoll_table.h"
#include "wait/uring.h"

#include <limits.h>
#include <string.h>

bool preload_tracks_any(void)
{
    return table_end() > 0 || fd_map_end(&epoll_sets) > 0 || fd_map_end(&urings) > 0;
}

static void forget_waits(int fd)
{
    epoll_forget(fd);
    uring_forget_range((unsigned)fd, (unsigned)fd);
}

void preload_forget(int fd)
{
    descriptors_forget(fd);
    forget_waits(fd);
}

/* As far as the program can know, the library's descriptors are not open. */
static bool is_guarded(int fd)
{
    return own_fd_is(fd) && !threads_is_own() && (borrower_is_vfork_child || !self_is_borrowed());
}

EXPORT int close(int fd)
{
    if (is_guarded(fd)) {
        errno = EBADF;
        return -1;
    }
    /* A cancellation that is due must find the descriptor still tracked. */
    if (table_has(fd))
        pthread_testcancel();
    preload_forget(fd);
    return REAL(close)(fd);
}

/* Linux 5.9 adds it, and a seccomp filter may refuse it. */
static bool kernel_closes_ranges(void)
{
    const int saved_errno = errno;
    const bool closes = sys_call(SYS_close_range, UINT_MAX, UINT_MAX, 0) == 0;

    errno = saved_errno;
    return closes;
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
    if (first > last || first > INT_MAX || (flags & ~(int)CLOSE_RANGE_UNSHARE) ||
        !kernel_closes_ranges())
        return REAL(close_range)(first, last, flags);
    for (int fd = table_next((int)first); fd >= 0 && (unsigned)fd <= last; fd = table_next(fd + 1))
        descriptors_forget(fd);
    epoll_forget_range(first, last);
    uring_forget_range(first, last);

    for (int own;
         (own = own_fd_next((int)first)) >= 0 && (unsigned)own <= last && is_guarded(own);) {
        if ((unsigned)own > first && REAL(close_range)(first, (unsigned)own - 1, flags) != 0)
            return -1;
        first = (unsigned)own + 1;
    }
    return first <= last ? REAL(close_range)(first, last, flags) : 0;
}

/* The table's size is a closer bound than the limit, which may also have been lowered. */
static int descriptor_bound(void)
{
    static const char key[] = "\nFDSize:";
    char status[512];
    const char *size = sys_read_text("/proc/thread-self/status", status, sizeof status) > 0
                           ? strstr(status, key)
                           : NULL;

    return size ? (int)strtol(size + strlen(key), NULL, 10) : getdtablesize();
}

EXPORT void closefrom(int first)
{
    const int saved_errno = errno;

    first = first < 0 ? 0 : first;
    if (close_range((unsigned)first, UINT_MAX, 0) != 0)
        for (int fd = descriptor_bound() - 1; fd >= first; fd--)
            close(fd);
    errno = saved_errno;
}

/* A vfork() child's copies are in no table. */
static int source(int fd)
{
    if (UNLIKELY(borrower_is_vfork_child))
        borrower_pass_on(fd);
    return fd;
}

static int copied(int fd, int copy)
{
    if (copy >= 0 && copy != fd) {
        descriptors_copied(fd, copy);
        epoll_copied(fd, copy);
    }
    return copy;
}

EXPORT int dup(int fd)
{
    return copied(fd, WITH_ROOM(REAL(dup)(source(fd))));
}

static bool is_open(int fd)
{
    const int saved_errno = errno;
    const bool open = sys_fcntl(fd, F_GETFD, 0) >= 0;

    errno = saved_errno;
    return open;
}

/* A vfork() child replaces only its own copy of such a descriptor. */
static bool must_vacate(int target)
{
    return is_guarded(target) && !borrower_is_vfork_child;
}

static void clear_target(int fd, int target)
{
    if (must_vacate(target)) {
        process_vacate(DETAIL_DUP_ONTO_OURS);
        own_fd_unguard(target);
    }
    if ((table_has(target) || epoll_set_of(target) || fd_map_get(&urings, target)) && is_open(fd)) {
        descriptors_replacing(target);
        forget_waits(target);
    }
    /* Before the copy exists, since stdio in another thread may use it at once. */
    if (target >= 0 && target <= STDERR_FILENO)
        escape_for_good(fd, DETAIL_STANDARD_STREAM);
}

/* `flags` is -1 for dup2(). */
static int copy_onto(int fd, int target, int flags)
{
    /* Within a task the service thread may hold a low descriptor, which could be the target. */
    const bool pauses =
        own_fd_next(0) >= 0 && signal_state.depth == 0 && !threads_is_own() && !self_is_borrowed();
    const bool evicts = must_vacate(target);

    if (evicts)
        records_hold();
    if (fd != target && (flags == -1 || !(flags & ~O_CLOEXEC)))
        clear_target(source(fd), target);
    if (pauses) {
        signals_defer();
        service_exclude();
    }

    const int result = flags == -1 ? REAL(dup2)(fd, target) : REAL(dup3)(fd, target, flags);

    if (pauses) {
        service_admit();
        socket_leave(errno);
    }
    if (evicts)
        records_resume();
    return copied(fd, result);
}

EXPORT int dup2(int fd, int target)
{
    return copy_onto(fd, target, -1);
}

EXPORT int dup3(int fd, int target, int flags)
{
    return flags == -1 ? REAL(dup3)(fd, target, flags) : copy_onto(fd, target, flags);
}

EXPORT int fcntl(int fd, int command, ...)
{
    va_list rest;

    va_start(rest, command);
    const long argument = va_arg(rest, long);
    va_end(rest);
    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC)
        return copied(fd, WITH_ROOM(REAL(fcntl)(source(fd), command, argument)));
    if (command == F_SETFL && table_has(fd))
        return control_set_flags(fd, (int)argument);
    return REAL(fcntl)(fd, command, argument);
}

EXPORT_ALIAS(fcntl64, fcntl);
