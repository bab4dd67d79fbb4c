/*
 * The RDMA channel chunk by chunk, as sdp/ has it, in scenarios with zero copy. A chunk is taken in
 * as it lands, but only a move of that end sends what it then owes.
 */
#pragma once

#include "tests/model/world.h"

/* Those up to CHUNK_CANCEL_ACK can be owed, and go in this order. */
enum chunk_type {
    CHUNK_RD_COMPL,
    CHUNK_SEND_SM,
    CHUNK_SRC_CANCEL,
    CHUNK_RECALL,
    CHUNK_SINK_CANCEL,
    CHUNK_CANCEL_ACK,
    CHUNK_DATA,
    CHUNK_CONTROL,
    CHUNK_DISCONN,
    CHUNK_SRC_AVAIL,  /* brings the first word */
    CHUNK_LENT_AVAIL, /* and so does this */
    CHUNK_LENT_MORE,
    CHUNK_SINK_AVAIL,
    CHUNK_WR_COMPL, /* behind its Write */
};

void chunks_emit(struct world *world, int side, enum chunk_type type, unsigned offset,
                 unsigned length);

static inline void chunks_owe(struct sdp *sdp, enum chunk_type type)
{
    sdp->owed |= 1U << type;
}

static inline unsigned chunks_unsent(const struct sdp *sdp)
{
    return sdp->is_stranded || sdp->posted > sdp->kept ? 0 : sdp->kept - sdp->posted;
}

/* Sends all that is owed, unless credits are scarce. */
void chunks_transmit(struct world *world, int side);

/* Whether nothing waits for a credit. */
bool chunks_are_sent(const struct sdp *sdp);
bool chunks_are_delivered(const struct world *world, int side);

/* Moves, for what `side` sends. */
bool chunks_land(struct world *world, int side);
bool chunks_answer(struct world *world, int side);
bool chunks_get_credit(struct world *world, int side);
bool chunks_spill(struct world *world, int side);
