/* Makes a peer's buffers as large as its traffic needs and the budget allows. */
#pragma once

#include "sdp/state.h"

/* With the peer locked, which it unlocks while it registers memory. */
void sizing_tend(struct sdp_peer *peer, uint64_t now);

/* Frees all buffers, once the card has finished with them. */
void sizing_close(struct sdp_peer *peer);
