/* A position in a caller's buffers, which copies advance. */
#pragma once

#include "base/copy.h"

#include <string.h>
#include <sys/uio.h>

struct cursor {
    char *at;                 /* the current piece, which is empty only when `left` is 0 */
    size_t piece;             /* bytes at `at` */
    size_t left;              /* bytes in all pieces, this one included */
    const struct iovec *next; /* the pieces after this one */
};

static inline struct cursor cursor_of(const void *buffer, size_t length)
{
    return (struct cursor){.at = (char *)buffer, .piece = length, .left = length};
}

/* `length` is at most the sum of the pieces' lengths. */
struct cursor cursor_of_vector(const struct iovec *pieces, size_t length);

/* Each of these takes a `length` of at most `cursor->left`. */
void cursor_skip(struct cursor *cursor, size_t length);
void cursor_gather(struct cursor *from, void *to, size_t length);
void cursor_scatter(struct cursor *to, const void *from, size_t length);

static inline void cursor_advance_in_piece(struct cursor *cursor, size_t length)
{
    cursor->at += length;
    cursor->piece -= length;
    cursor->left -= length;
}

static inline void cursor_read(struct cursor *from, void *to, size_t length)
{
    if (UNLIKELY(from->piece != from->left)) {
        cursor_gather(from, to, length);
        return;
    }
    copy_payload(to, from->at, length);
    cursor_advance_in_piece(from, length);
}

static inline void cursor_write(struct cursor *to, const void *from, size_t length)
{
    if (UNLIKELY(to->piece != to->left)) {
        cursor_scatter(to, from, length);
        return;
    }
    copy_payload(to->at, from, length);
    cursor_advance_in_piece(to, length);
}

/* How many bytes come before the first piece of at least `length`; all if there is none. */
size_t cursor_before_piece(const struct cursor *cursor, size_t length);

/* Describes up to `limit` bytes in at most `capacity` pieces, and returns how many pieces. */
size_t cursor_describe(const struct cursor *cursor, size_t limit, struct iovec *pieces,
                       size_t capacity);
