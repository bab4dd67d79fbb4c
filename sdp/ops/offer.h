/* A program's buffer at the writer: it is advertised for RDMA Reads, or sent by an RDMA Write. */
#pragma once

#include "sdp/state.h"

/* As in struct channel_ops. The rest need the peer locked. */
bool offer_open(struct channel *base, struct transfer *transfer);
void offer_withdraw(struct channel *base);
void offer_reclaim(struct channel *base, uint64_t from, char *end);

/* With the socket locked too: brings the open transfer up to date, and ends it when it can. */
void offer_advance(struct sdp_channel *channel);

/* Does what is due for whatever waits for the reader, and asks for its next time. */
void offer_watch(struct sdp_channel *channel, uint64_t now);
