/* The reader's side of zero copy: RDMA Reads from the peer's buffer into the program's. */
#pragma once

#include "link/link.h"
#include "rdma/pair.h"

struct sink {
    uint64_t address; /* of the first advertised byte that has not been fetched */
    uint32_t key;
    struct loan *loan; /* the open fetch, if any */
    struct ibv_mr *region;
    size_t requested;
    unsigned reads; /* in flight */
    bool unchecked; /* see sink_advance() */
};

/* Registers the buffer, after cutting it down to `limit`. */
bool sink_open(struct sink *sink, struct pair *pair, struct loan *loan, size_t limit);

/* Adds what Reads it can to the pair's batch. True once the buffer is full and none is left. */
bool sink_advance(struct sink *sink, struct pair *pair);

/* Ends the loan, with all of its bytes or none. No Read may still be able to reach the buffer. */
void sink_close(struct sink *sink, bool filled);
