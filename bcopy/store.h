/*
 * One direction of a channel: the bytes that a writer keeps for a replay, or that a reader has yet
 * to read. They lie in a ring that is not pinned, except for large runs, which stay in the pinned
 * buffer that carried them, as a loan, until somebody needs that buffer.
 */
#pragma once

#include "base/cursor.h"
#include "base/list.h"

#include <stdbool.h>

#define STORE_SMALL 1024

/* A shorter run is cheaper to copy than to keep track of. */
#define LOAN_MIN 1024

struct loan {
    struct store *store; /* NULL while its buffer holds none */
    struct list_node node;
    uint64_t offset;
    const char *at;
    size_t length;
};

struct store {
    uint64_t from; /* channel offsets */
    uint64_t to;
    uint64_t origin; /* an offset, at most `from`, that lies at the start of the ring */
    size_t size; /* a power of two, with room for all bytes, so that ending a loan never fails */
    char *ring;
    bool is_adopted;   /* the ring is somebody else's to unmap */
    struct list loans; /* by offset */
    char small[STORE_SMALL];
};

void store_init(struct store *store);

/* Makes room for `length` more bytes, for the next three calls. False if memory is short. */
bool store_reserve(struct store *store, size_t length);
void store_append(struct store *store, struct cursor *from, size_t length);

/* Appends bytes that lie in the buffer of `loan`: as that loan if they can, else as a copy. */
void store_borrow(struct store *store, struct loan *loan, const char *at, size_t length);

/* Moves to a ring of the caller's, which must hold all bytes, until it is outgrown or shrunk. */
void store_adopt(struct store *store, char *ring, size_t size);

/* Where the next bytes go, up to the ring's end. The caller fills some, and adds those to `to`. */
struct iovec store_room(struct store *store, size_t length);

/* Moves a loan's bytes into the ring. Does nothing if there is none. */
void store_end_loan(struct loan *loan);

void store_copy(const struct store *store, uint64_t offset, struct cursor *to, size_t length);

/* Ends the first loan and returns it, if `from` has passed it. */
struct loan *store_take_spent_loan(struct store *store);

/* Gives back what memory it can. True if none is left. */
bool store_shrink(struct store *store);

static inline size_t store_length(const struct store *store)
{
    return store->to - store->from;
}

/* Whether store_extend() may follow. Starting again at the front keeps to the same few pages. */
static inline bool store_fits_in_line(struct store *store, size_t length)
{
    if (LIKELY(store->from == store->to))
        store->origin = store->to;
    return store->to - store->origin + length <= store->size;
}

/* Returns where the caller must put the bytes. */
static inline char *store_extend(struct store *store, size_t length)
{
    char *const at = store->ring + (store->to - store->origin);

    store->to += length;
    return at;
}

/* Whether all its bytes lie in one place in the ring, which store_line() then gives. */
static inline bool store_is_in_line(const struct store *store)
{
    return !store->loans.first && store->to - store->origin <= store->size;
}

static inline const char *store_line(const struct store *store)
{
    return store->ring + (store->from - store->origin);
}

/* Drops the bytes below `offset`, for a store whose lenders need no word of it. */
static inline void store_release(struct store *store, uint64_t offset)
{
    store->from = offset;
    while (UNLIKELY(store->loans.first) && store_take_spent_loan(store))
        continue;
}
