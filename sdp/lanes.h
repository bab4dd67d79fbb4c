/*
 * Every lane's descriptor is the peer's one completion channel. Whoever empties that polls for all,
 * and rings the bells of the lanes for which it finds news.
 */
#pragma once

#include "sdp/state.h"

void sdp_lanes_init(struct sdp_peer *peer);

/* As open_lane() in link/peer.h. */
struct lane *sdp_lanes_open(struct peer *base, const void *waiter);
