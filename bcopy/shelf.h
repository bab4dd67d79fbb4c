/*
 * A ring that the peer may read, and that a writer's store uses as its own. It outlives that use:
 * a reader may fetch from it until it has consumed what was lent.
 */
#pragma once

#include "bcopy/store.h"
#include "rdma/pair.h"

struct shelf {
    char *base; /* NULL if it is closed */
    size_t size;
    struct ibv_mr *region;
    uint64_t lent_to; /* the offset after the last byte that was advertised */
};

/* Only from pinned memory that nothing else is likely to need. `size` is a power of two. */
bool shelf_open(struct shelf *shelf, struct pair *pair, size_t size);

/* No store may still use it. */
void shelf_close(struct shelf *shelf);
