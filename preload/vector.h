/* Turns the buffers of a call into a cursor, within the kernel's limits. */
#pragma once

#include "base/cursor.h"

#include <limits.h>
#include <stdbool.h>

/* Linux moves no more than this in one call. */
#define MOST_BYTES ((size_t)0x7ffff000)

static inline struct cursor buffer_cursor(const void *buffer, size_t length)
{
    return cursor_of(buffer, min_size(length, MOST_BYTES));
}

/* False for a vector that the kernel refuses, and should be left to refuse. */
static inline bool vector_cursor(struct cursor *cursor, const struct iovec *pieces, size_t count)
{
    size_t total = 0;

    if (count > IOV_MAX || (count > 0 && !pieces))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].iov_len > SSIZE_MAX)
            return false;
        total = min_size(total + pieces[i].iov_len, MOST_BYTES);
    }
    *cursor = cursor_of_vector(pieces, total);
    return true;
}
