/* Checked traffic in both directions of a channel, in seeded sizes. */
#pragma once

#include "tests/link/end.h"

#define FLOW_PIECE_MAX ((size_t)4 << 20)

/* The bytes that belong at `offset` of any direction. FLOW_PIECE_MAX of them can be read. */
const char *flow_bytes(uint64_t offset);

enum flow_writer {
    FLOW_BLOCKS,
    FLOW_NEVER_BLOCKS,
    FLOW_EITHER, /* by the seed, for each write */
};

struct flow {
    struct end *end;
    uint64_t seed;
    uint64_t to_send; /* the offsets at which it is done */
    uint64_t to_receive;
    size_t write_size; /* 0 for sizes from 1 byte to FLOW_PIECE_MAX */
    size_t read_size;
    enum flow_writer writer;
    bool reader_blocks;
    bool is_disturbed; /* by cancels, questions and pauses, as signals and timers would bring */
    pthread_t thread;

    /* Results */
    bool whole;
    unsigned adverts;
    uint64_t advertised; /* bytes that adverts and RDMA Writes moved */
    uint64_t lent;
    uint64_t fetched;
    uint64_t filled; /* by the other end's RDMA Writes */
};

/* A flow runs to its end on a thread of its own. True if every byte arrived as it should. */
void flow_start(struct flow *flow);
bool flow_finish(struct flow *flow);

/* The same for both ends of a channel. */
bool flows_run(struct flow *one, struct flow *other);
