/* Waking those who wait for a channel. With the peer locked, and no socket's lock is needed. */
#pragma once

#include "sdp/state.h"

#define EARS_FIRST_LANE 3

/* Whether all of it had been asked for already. */
bool ears_listen(struct sdp_channel *channel, unsigned wants, uint32_t ear);

/* Wakes these, which are then no longer listening to the channel. */
void ears_wake(struct sdp_channel *channel, uint32_t ears);

/* For a control message or a failure, which also concern the socket's task. */
void ears_wake_all(struct sdp_channel *channel);

/* Wakes nobody, now or later. */
void ears_forget(struct sdp_channel *channel);

/* Wakes those for whom credits, slots or confirmations have come, and chases the rest. */
void ears_review(struct sdp_peer *peer);

/* Has the service thread hear the completion channel, and the second for a while from now. */
void ears_watch(struct sdp_peer *peer, bool is_watched);
void ears_urge(struct sdp_peer *peer);

/* Tells threads whether somebody else is waiting for this peer. */
void ears_show_company(struct sdp_peer *peer);
