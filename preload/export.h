/* What the entry points share. A function marked EXPORT takes the place of libc's. */
#pragma once

#include "base/os/own_fd.h"
#include "base/real.h"
#include "process/process.h"
#include "socket/call/start.h"
#include "socket/core/table.h"

#include <errno.h>
#include <stdbool.h>

#define EXPORT __attribute__((visibility("default")))

/* A second libc name for an entry point. */
#define EXPORT_ALIAS(name, target) EXPORT __typeof__(name)(name) __attribute__((alias(#target)))

_Static_assert(sizeof(off_t) == 8 && sizeof(long) == 8, "the 64 variants are aliases");

/* The fortified calls, which glibc declares only for fortified programs. */
ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);
ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
                       struct sockaddr *address, socklen_t *address_length);
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                const sigset_t *mask, size_t room);
int __dprintf_chk(int fd, int level, const char *format, ...);
_Noreturn void __chk_fail(void);

/* After a call that makes descriptors has failed: whether it is worth making once more. */
static inline bool made_room(int errno_before)
{
    if (errno != EMFILE || !own_fd_within_limit() || !process_vacate(DETAIL_DESCRIPTOR_LIMIT))
        return false;
    errno = errno_before;
    return true;
}

/* Makes `call` again if it failed only because the library's own descriptors were in the way. */
#define WITH_ROOM(call)                                             \
    __extension__({                                                 \
        const int errno_before_ = errno;                            \
        const int result_ = (call);                                 \
        result_ < 0 && made_room(errno_before_) ? (call) : result_; \
    })

/* Whether the library has ever followed a descriptor. */
bool preload_tracks_any(void);

/* Before `fd` is closed. */
void preload_forget(int fd);
