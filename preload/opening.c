/* The common calls that make other descriptors. They must not fail for want of Shunt's. */
#include "preload/export.h"
#include "socket/call/descriptors.h"
#include "wait/epoll_table.h"

/* If the number is still tracked, it was closed past libc, and file data would go to the peer. */
static int fresh(int fd)
{
    descriptors_copied(-1, fd);
    epoll_copied(-1, fd);
    return fd;
}

static int fresh_pair(int result, const int fds[2])
{
    if (result == 0) {
        fresh(fds[0]);
        fresh(fds[1]);
    }
    return result;
}

static mode_t mode_for(int flags, va_list rest)
{
    return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

EXPORT int open(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    const mode_t mode = mode_for(flags, rest);
    va_end(rest);
    return fresh(WITH_ROOM(REAL(open)(path, flags, mode)));
}

EXPORT_ALIAS(open64, open);

EXPORT int openat(int folder, const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    const mode_t mode = mode_for(flags, rest);
    va_end(rest);
    return fresh(WITH_ROOM(REAL(openat)(folder, path, flags, mode)));
}

EXPORT_ALIAS(openat64, openat);

EXPORT FILE *fopen(const char *path, const char *mode)
{
    const int errno_before = errno;
    FILE *file = REAL(fopen)(path, mode);

    if (!file && made_room(errno_before))
        file = REAL(fopen)(path, mode);
    if (file)
        fresh(fileno_unlocked(file));
    return file;
}

EXPORT_ALIAS(fopen64, fopen);

EXPORT int pipe(int fds[2])
{
    return fresh_pair(WITH_ROOM(REAL(pipe)(fds)), fds);
}

EXPORT int pipe2(int fds[2], int flags)
{
    return fresh_pair(WITH_ROOM(REAL(pipe2)(fds, flags)), fds);
}

EXPORT int socketpair(int family, int type, int protocol, int fds[2])
{
    return fresh_pair(WITH_ROOM(REAL(socketpair)(family, type, protocol, fds)), fds);
}
