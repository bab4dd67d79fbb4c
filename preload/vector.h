/* Turns the buffers of a call into a struct io, within the kernel's limits. */
#pragma once

#include "base/pointer.h"
#include "stream/io.h"

static inline struct io buffer_io(const void *buffer, size_t length, int flags)
{
    const bool faults = pointer_is_null(buffer) && length > 0;

    return (struct io){.bytes = cursor_of(buffer, faults ? 0 : min_size(length, MOST_BYTES)),
                       .flags = flags,
                       .faults = faults};
}

/* False for a vector that the kernel refuses, and should be left to refuse. */
bool vector_io(struct io *io, const struct iovec *pieces, size_t count, int flags);

/* The same for preadv2() and pwritev2(), with RWF_ flags. */
bool vector_io_with_flags(struct io *io, const struct iovec *pieces, size_t count, int flags);

static inline bool io_is_empty(const struct io *io)
{
    return io->bytes.left == 0 && !io->faults;
}
