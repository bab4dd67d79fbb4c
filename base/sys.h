/*
 * System calls for use under a lock. libc's versions are cancellation points, and a thread that
 * is cancelled there would take the lock with it.
 */
#pragma once

#include "base/real.h"

#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static inline int sys_close(int fd)
{
    return (int)REAL(syscall)(SYS_close, fd);
}

static inline ssize_t sys_read(int fd, void *buffer, size_t length)
{
    return REAL(syscall)(SYS_read, fd, buffer, length);
}

static inline ssize_t sys_write(int fd, const void *buffer, size_t length)
{
    return REAL(syscall)(SYS_write, fd, buffer, length);
}

static inline int sys_open(const char *path, int flags, mode_t mode)
{
    return (int)REAL(syscall)(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
}

static inline ssize_t sys_recvmsg(int fd, struct msghdr *message, int flags)
{
    return REAL(syscall)(SYS_recvmsg, fd, message, flags);
}

static inline ssize_t sys_sendmsg(int fd, const struct msghdr *message, int flags)
{
    return REAL(syscall)(SYS_sendmsg, fd, message, flags);
}

/* poll() that does not wait. `mask` may be NULL. */
static inline int sys_poll_now(struct pollfd *fds, size_t count, const sigset_t *mask)
{
    struct timespec none = {0};

    return (int)REAL(syscall)(SYS_ppoll, fds, count, &none, mask, _NSIG / 8);
}

static inline unsigned sys_events_now(int fd, short events)
{
    struct pollfd entry = {.fd = fd, .events = events};

    return sys_poll_now(&entry, 1, NULL) > 0 ? (unsigned short)entry.revents : 0;
}

static inline int sys_epoll_now(int epoll, struct epoll_event *events, int capacity)
{
    return (int)REAL(syscall)(SYS_epoll_pwait, epoll, events, capacity, 0, NULL, _NSIG / 8);
}

static inline void sys_eventfd_ring(int fd)
{
    const uint64_t one = 1;

    sys_write(fd, &one, sizeof one);
}

static inline void sys_eventfd_clear(int fd)
{
    uint64_t count;

    sys_read(fd, &count, sizeof count);
}

/* Zeroed memory that costs nothing until it is touched, or NULL. */
static inline void *sys_map_sparse(size_t size, int flags, int fd)
{
    void *memory = mmap(NULL, size, PROT_NONE, flags, fd, 0);

    if (memory == MAP_FAILED)
        return NULL;
    /* Under mlockall(MCL_FUTURE) every page would be made and pinned at once. */
    munlock(memory, size);
    if (mprotect(memory, size, PROT_READ | PROT_WRITE) == 0)
        return memory;
    munmap(memory, size);
    return NULL;
}

static inline void *sys_map(size_t size, int sharing)
{
    return sys_map_sparse(size, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}
