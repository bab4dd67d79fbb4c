/*
 * A peer's pinned buffers for one direction. Their number is fixed, and their size follows the
 * traffic: the least ones are always there, and larger ones take their place for a while.
 */
#pragma once

#include "rdma/pair.h"

#define BANK_BUFFERS PAIR_SEND_SLOTS
#define BUFFER_LEAST ((size_t)512)

/* With a header, a power of two fits one message. It also spreads the buffers over the cache. */
#define BUFFER_EXTRA ((size_t)CACHE_LINE)
#define BUFFER_MOST (((size_t)1 << 20) + BUFFER_EXTRA)

struct bank {
    char *base; /* NULL if it is closed */
    size_t size;
    uint32_t key;
    struct ibv_mr *region;
};

struct banks {
    struct bank least;
    struct bank now; /* may be a copy of `least` */
    struct bank old; /* until the card has finished with it */
};

/* Both are for the service thread. False, with errno set, if the memory cannot be pinned. */
bool bank_open(struct bank *bank, struct pair *pair, size_t size);
void bank_close(struct bank *bank);

/* Takes `next` over, or goes back to the least buffers if that is closed. `old` must be closed. */
void banks_switch(struct banks *banks, struct bank *next);
void banks_close(struct banks *banks);

static inline char *bank_buffer(const struct bank *bank, size_t index)
{
    return bank->base + index * bank->size;
}

static inline bool banks_are_grown(const struct banks *banks)
{
    return banks->now.size > BUFFER_LEAST;
}
