/* A peer's receive buffers. Each is posted again at once, unless a channel has borrowed it. */
#pragma once

#include "bcopy/bank.h"
#include "bcopy/store.h"

struct receive {
    struct ibv_recv_wr request;
    struct ibv_sge piece;
    struct loan loan;
};

struct inbox {
    struct pair *pair;
    uint64_t reposted; /* buffers posted after the first round */
    unsigned stale;    /* so many are not yet of the bank that is in use */
    struct banks banks;
    struct receive receives[BANK_BUFFERS];
};

/* Pins the least buffers and posts them. False, with errno set, if they cannot be pinned. */
bool inbox_open(struct inbox *inbox, struct pair *pair);

/* All that are posted from now on come from `next`: see banks_switch(). None may be stale. */
void inbox_switch(struct inbox *inbox, struct bank *next);

/* Ends every loan, and posts its buffer. */
void inbox_pack(struct inbox *inbox);

/* Drops the bytes below `offset`, and posts the buffers that this frees. */
void inbox_release(struct inbox *inbox, struct store *store, uint64_t offset);

/* For inbox_repost(). */
void inbox_renew(struct inbox *inbox, struct receive *receive);

static inline struct receive *inbox_receive_of(const struct ibv_wc *completion)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (struct receive *)(uintptr_t)completion->wr_id;
}

static inline const char *inbox_bytes_of(const struct receive *receive)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (const char *)(uintptr_t)receive->piece.addr;
}

static inline void inbox_repost(struct inbox *inbox, struct receive *receive)
{
    if (UNLIKELY(inbox->stale > 0))
        inbox_renew(inbox, receive);
    inbox->reposted++;
    pair_post_receive(inbox->pair, &receive->request);
}
