/* Checked traffic in both directions of a link, in seeded sizes. */
#pragma once

#include "tests/link/end.h"

#define FLOW_PIECE_MAX ((size_t)4 << 20)

/* The bytes that belong at `offset` of any direction. FLOW_PIECE_MAX of them can be read. */
const char *flow_bytes(uint64_t offset);

struct flow {
    struct end *end;
    uint64_t seed;
    uint64_t to_send; /* the offsets at which it is done */
    uint64_t to_receive;
    size_t write_size; /* 0 for sizes from 1 byte to FLOW_PIECE_MAX */
    size_t read_size;

    /* Results */
    bool whole;
    unsigned adverts;
    uint64_t lent;
    uint64_t fetched;
};

/* Runs both flows to their ends, each on a thread. True if every byte arrived as it should. */
bool flows_run(struct flow *one, struct flow *other);
