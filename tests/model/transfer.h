/* The three modes of zero copy, as sdp/ops/ and sdp/lend.c have them. */
#pragma once

#include "tests/model/world.h"

static inline bool transfer_is_offering(const struct sdp *sdp)
{
    return sdp->sink == SINK_OFFERED || sdp->sink == SINK_CANCELLED;
}

static inline bool transfer_awaits_answer(const struct sdp *sdp)
{
    return (sdp->source == ADVERT_WITHDRAWN && sdp->offered) || sdp->sink == SINK_CANCELLED;
}

/* Each takes the program's next `count` words, or returns false. */
bool transfer_advertise(struct world *world, int side, unsigned count);
bool transfer_lend(struct world *world, int side, unsigned count);
bool transfer_write(struct world *world, int side, unsigned count);

/* Each opens the reader's transfer, for one word, or returns false. */
bool transfer_fetch(struct world *world, int side);
bool transfer_offer(struct world *world, int side);

/* These leave chunks owed. */
void transfer_withdraw(struct world *world, int side);
void transfer_decline(struct world *world, int side);
void transfer_recall(struct sdp *sdp);
void transfer_cancel_offer(struct sdp *sdp);
void transfer_settle_offer(struct sdp *sdp);

void transfer_reclaim(struct world *world, int side);
void transfer_fail(struct world *world, int side);

/* Whether transfer_progress() would close a transfer. */
bool transfer_is_due(const struct world *world, int side);
void transfer_progress(struct world *world, int side);

/* Moves: the card's, and the timers'. */
bool transfer_complete(struct world *world, int side);
bool transfer_time_out(struct world *world, int side);
bool transfer_give_up(struct world *world, int side);
