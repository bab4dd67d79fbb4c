#include "base/cursor.h"

static void load_piece(struct cursor *cursor)
{
    while (cursor->piece == 0 && cursor->left > 0) {
        cursor->at = cursor->next->iov_base;
        cursor->piece = min_size(cursor->next->iov_len, cursor->left);
        cursor->next++;
    }
}

/* Passes over as much of `length` as lies in the current piece, and returns that part. */
static struct iovec take(struct cursor *cursor, size_t length)
{
    const struct iovec part = {cursor->at, min_size(length, cursor->piece)};

    cursor_advance_in_piece(cursor, part.iov_len);
    load_piece(cursor);
    return part;
}

struct cursor cursor_of_vector(const struct iovec *pieces, size_t length)
{
    struct cursor cursor = {.left = length, .next = pieces};

    load_piece(&cursor);
    return cursor;
}

void cursor_skip(struct cursor *cursor, size_t length)
{
    while (length > 0)
        length -= take(cursor, length).iov_len;
}

void cursor_gather(struct cursor *from, void *to, size_t length)
{
    for (size_t done = 0; done < length;) {
        const struct iovec part = take(from, length - done);

        copy_payload((char *)to + done, part.iov_base, part.iov_len);
        done += part.iov_len;
    }
}

void cursor_scatter(struct cursor *to, const void *from, size_t length)
{
    for (size_t done = 0; done < length;) {
        const struct iovec part = take(to, length - done);

        copy_payload(part.iov_base, (const char *)from + done, part.iov_len);
        done += part.iov_len;
    }
}

size_t cursor_before_piece(const struct cursor *cursor, size_t length)
{
    struct cursor rest = *cursor;

    while (rest.left > 0 && rest.piece < length)
        take(&rest, rest.piece);
    return cursor->left - rest.left;
}

size_t cursor_describe(const struct cursor *cursor, size_t limit, struct iovec *pieces,
                       size_t capacity)
{
    struct cursor rest = *cursor;
    size_t count = 0;

    for (limit = min_size(limit, rest.left); limit > 0 && count < capacity; count++) {
        pieces[count] = take(&rest, limit);
        limit -= pieces[count].iov_len;
    }
    return count;
}
