#include "preload/vector.h"

#include <limits.h>
#include <netinet/in.h>

#ifndef RWF_NOSIGNAL
#define RWF_NOSIGNAL 0x100
#endif

/* Every kernel takes these on a socket. RWF_NOWAIT joins them once this one has taken it. */
static _Atomic int known_flags = RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_APPEND;

bool vector_io(struct io *io, const struct iovec *pieces, size_t count, int flags)
{
    size_t total = 0;

    *io = (struct io){.flags = flags};
    if (count > IOV_MAX || (count > 0 && pointer_is_null(pieces)))
        return false;
    for (size_t i = 0; i < count; i++) {
        const size_t length = pieces[i].iov_len;

        /* The kernel cuts a lone piece short before it looks at its end. */
        if (length > SSIZE_MAX || (length >= POINTER_BEYOND && count > 1))
            return false;
        io->faults |= length > 0 && pointer_is_null(pieces[i].iov_base) && total < MOST_BYTES;
        total = io->faults ? total : min_size(total + length, MOST_BYTES);
    }
    io->bytes = cursor_of_vector(pieces, total);
    return true;
}

/* A socket that has no connection tells bad flags from good ones, and moves no byte. */
static bool kernel_takes(int flags)
{
    const int saved_errno = errno;
    const int probe = sys_socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char byte;

    sys_call(SYS_preadv2, probe, &(struct iovec){&byte, 1}, 1L, -1L, 0L, flags);

    const bool takes = probe < 0 || errno == ENOTCONN;

    if (probe >= 0 && takes)
        known_flags |= flags & RWF_NOWAIT;
    if (probe >= 0)
        sys_close(probe);
    errno = saved_errno;
    return takes;
}

bool vector_io_with_flags(struct io *io, const struct iovec *pieces, size_t count, int flags)
{
    return (!(flags & ~known_flags) || kernel_takes(flags)) &&
           vector_io(io, pieces, count,
                     (flags & RWF_NOWAIT ? MSG_DONTWAIT : 0) |
                         (flags & RWF_NOSIGNAL ? MSG_NOSIGNAL : 0));
}
