/*
 * A program's buffer, as the card can reach it for one call. The registration may outlive the call,
 * in the cache, but the peer's right of access never does: that comes from a memory window, or else
 * from a registration of just these bytes.
 */
#pragma once

#include "rdma/pair.h"
#include "zcopy/cache.h"
#include "zcopy/cost.h"

/* A peer's cache. */
struct pins {
    struct cache cache;
    struct pair *pair;
};

struct pin {
    struct cached *entry; /* or NULL */
    struct ibv_mr *region;
    struct window *window;
    char *base;
    size_t length;
    enum access access;
    uint32_t key;        /* the peer's, after pin_expose() */
    uint32_t revoked_at; /* the pair's `posted` */
    bool needs_window;
    bool is_revoked;
    bool was_cached;
};

void pins_init(struct pins *pins, struct pair *pair);

/* These two make system calls, and need no lock. `cost` is charged with their time. */
bool pin_take(struct pin *pin, struct pins *pins, struct iovec bytes, enum access access,
              struct cost *cost);
void pin_give(struct pin *pin, struct cost *cost);

/*
 * The rest need the pair to themselves, with no message half made. This one sets `key`, and may add
 * a request to the batch, for which it needs a free slot.
 */
bool pin_expose(struct pin *pin, struct pair *pair);

/* Takes a step towards ending the peer's access. True once pin_give() may follow. */
bool pin_revoke(struct pin *pin, struct pair *pair, uint64_t cookie);

/* Ends it at once. The card must have done what pin_expose() and pin_revoke() asked of it. */
void pin_revoke_now(struct pin *pin);

/* Whether pin_revoke() would wait for the card. */
bool pin_is_waiting(const struct pin *pin, const struct pair *pair);

static inline struct ibv_sge pin_piece(const struct pin *pin, size_t at, size_t length)
{
    return (struct ibv_sge){(uintptr_t)pin->base + at, (uint32_t)length, pin->region->lkey};
}
