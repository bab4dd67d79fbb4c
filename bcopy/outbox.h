/*
 * The writer's registered ring. A byte lies at its offset modulo the size, from when it is accepted
 * until the reading program has consumed it, and is sent straight from there.
 */
#pragma once

#include "base/cursor.h"
#include "rdma/pair.h"

struct outbox {
    char *base;
    size_t size;
    uint32_t key;
    size_t held;          /* accepted, and in no message yet */
    uint64_t transmitted; /* the offset of the first held byte */
};

/* Copies kept bytes out. */
void outbox_copy(const struct outbox *outbox, uint64_t offset, size_t length, char *to);

static inline void outbox_accept(struct outbox *outbox, struct cursor *from, size_t length)
{
    const size_t at = (outbox->transmitted + outbox->held) % outbox->size;
    const size_t first = min_size(length, outbox->size - at);

    outbox->held += length;
    cursor_read(from, outbox->base + at, first);
    if (UNLIKELY(first < length))
        cursor_read(from, outbox->base, length - first);
}

static inline size_t outbox_room_before_wrap(const struct outbox *outbox)
{
    return outbox->size - outbox->transmitted % outbox->size;
}

/* With nothing held: the place for bytes that are sent at once, and that end before the wrap. */
static inline char *outbox_pass(struct outbox *outbox, size_t length)
{
    char *const at = outbox->base + outbox->transmitted % outbox->size;

    outbox->transmitted += length;
    return at;
}

/* Describes the next `length` held bytes for a message, and returns in how many pieces. */
static inline int outbox_take(struct outbox *outbox, size_t length, struct ibv_sge pieces[2])
{
    const size_t at = outbox->transmitted % outbox->size;
    const size_t first = min_size(length, outbox->size - at);

    outbox->transmitted += length;
    outbox->held -= length;
    pieces[0] = (struct ibv_sge){(uintptr_t)outbox->base + at, (uint32_t)first, outbox->key};
    if (LIKELY(first == length))
        return 1;
    pieces[1] = (struct ibv_sge){(uintptr_t)outbox->base, (uint32_t)(length - first), outbox->key};
    return 2;
}
