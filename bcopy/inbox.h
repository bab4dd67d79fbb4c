/*
 * The reader's buffers. Payload stays in the buffer that it arrived in until it is read, unless
 * the buffer is needed: then it is packed into a ring that is not pinned, and is seldom touched.
 */
#pragma once

#include "base/cursor.h"
#include "link/link.h"
#include "rdma/pair.h"

/* Fewer than fill the window, so that with the card's queues a link pins at most twice that. */
#define INBOX_BUFFERS 26
#define INBOX_QUEUE 32

struct parcel {
    const char *at;
    uint32_t length;
    uint32_t buffer;
};

struct inbox {
    struct pair *pair;
    uint32_t reposted; /* buffers posted after the first round, modulo 2^32 */
    uint32_t first;    /* of the unread parcels, modulo 2^32 */
    uint32_t end;
    size_t packed; /* bytes in the ring, which come before all parcels */
    size_t ring_at;
    size_t ring_size;
    char *ring;
    char *buffers;
    size_t buffer_size;
    struct parcel parcels[INBOX_QUEUE];
    struct ibv_recv_wr requests[INBOX_BUFFERS];
    struct ibv_sge pieces[INBOX_BUFFERS];
};

/* Posts every buffer. `pair`, the ring and the buffers must have been set. */
void inbox_start(struct inbox *inbox, uint32_t key);

/* Moves all parcels into the ring, which must have room, and reposts their buffers. */
void inbox_pack(struct inbox *inbox);

/* Takes `length` bytes, which must be there. */
void inbox_take(struct inbox *inbox, struct cursor *to, size_t length, enum link_take take);

static inline const char *inbox_buffer(const struct inbox *inbox, uint32_t buffer)
{
    return inbox->buffers + buffer * inbox->buffer_size;
}

static inline uint32_t inbox_parcels(const struct inbox *inbox)
{
    return inbox->end - inbox->first;
}

static inline void inbox_repost(struct inbox *inbox, uint32_t buffer)
{
    inbox->reposted++;
    pair_post_receive(inbox->pair, &inbox->requests[buffer]);
}

/* Keeps a buffer until the payload in it has been read. */
static inline void inbox_keep(struct inbox *inbox, uint32_t buffer, const char *at, size_t length)
{
    inbox->parcels[inbox->end++ % INBOX_QUEUE] = (struct parcel){at, (uint32_t)length, buffer};
}

/* The oldest parcel, if there is one. */
static inline const struct parcel *inbox_front(const struct inbox *inbox)
{
    return &inbox->parcels[inbox->first % INBOX_QUEUE];
}
