/* Turns the buffers of a call into a struct io, within the kernel's limits. */
#pragma once

#include "base/os/pointer.h"
#include "socket/call/io.h"

/* The entry points ask this first, so that the compiler can drop what only the other calls need. */
static HOT_INLINE bool buffer_is_ordinary(const void *buffer, size_t length)
{
    return LIKELY(!pointer_is_null(buffer) && length <= MOST_BYTES);
}

/* Leaves alone what the call itself sets. */
static HOT_INLINE void buffer_io(struct io *io, const void *buffer, size_t length, int flags)
{
    io->flags = flags;
    io->faults = io->wants_queue = false;
    io->file = NULL;
    if (!buffer_is_ordinary(buffer, length)) {
        io->faults = pointer_is_null(buffer) && length > 0;
        length = pointer_is_null(buffer) ? 0 : MOST_BYTES;
    }
    io->bytes.at = (char *)buffer;
    io->bytes.piece = io->bytes.left = length;
    io->bytes.next = NULL;
}

/* False for a vector that the kernel refuses, and should be left to refuse. */
bool vector_io(struct io *io, const struct iovec *pieces, size_t count, int flags);

/* The same for preadv2() and pwritev2(), with RWF_ flags. */
bool vector_io_with_flags(struct io *io, const struct iovec *pieces, size_t count, int flags);

static inline bool io_is_empty(const struct io *io)
{
    return io->bytes.left == 0 && !io->faults;
}
