/*
 * The service thread's turn at a peer: merged bytes leave, consumption is reported, adverts run
 * out, and a dead or crawling link is found out. A peer with nothing unsettled sets no timer.
 */
#pragma once

#include "sdp/state.h"

/* With the peer unlocked. */
void timers_run(struct sdp_peer *peer, uint64_t now);
