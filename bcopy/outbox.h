/*
 * A peer's send buffers, one for each slot of its send queue. A large write is copied once, into
 * these, and its channel borrows them for as long as the queue takes to come round.
 */
#pragma once

#include "bcopy/bank.h"
#include "bcopy/store.h"

struct outbox {
    struct banks banks;
    uint32_t switched_at; /* the pair's `posted` */
    struct loan loans[BANK_BUFFERS];
};

/* False, with errno set, if the least buffers cannot be pinned. */
static inline bool outbox_open(struct outbox *outbox, struct pair *pair)
{
    if (!bank_open(&outbox->banks.least, pair, BUFFER_LEAST))
        return false;
    outbox->banks.now = outbox->banks.least;
    return true;
}

static inline char *outbox_take(struct outbox *outbox, unsigned slot)
{
    store_end_loan(&outbox->loans[slot]);
    return bank_buffer(&outbox->banks.now, slot);
}

/* These are too short for a loan. */
static inline char *outbox_take_least(const struct outbox *outbox, unsigned slot)
{
    return outbox->banks.least.base + slot * BUFFER_LEAST;
}

/* See banks_switch(). No message may be half made. */
static inline void outbox_switch(struct outbox *outbox, const struct pair *pair, struct bank *next)
{
    for (unsigned slot = 0; slot < BANK_BUFFERS; slot++)
        store_end_loan(&outbox->loans[slot]);
    banks_switch(&outbox->banks, next);
    outbox->switched_at = pair->posted;
}

static inline bool outbox_old_is_spent(const struct outbox *outbox, const struct pair *pair)
{
    return pair_has_completed(pair, outbox->switched_at);
}
