/* The end of one channel, which leaves its peer's others as they are. With the peer locked. */
#pragma once

#include "sdp/state.h"

/* Takes nothing more in, and owes the other end an AbortConn. Does nothing the second time. */
void fate_end(struct sdp_channel *channel, enum reason reason);

/* If the channel has ended, and the AbortConn has nothing more to wait for. */
void fate_owe_abort(struct sdp_channel *channel);

/* The other end's AbortConn has come, after which that end uses the channel's number no more. */
void fate_take_abort(struct sdp_channel *channel);

/* The channel now has a number at the other end, or with a `refusal` will never get one. */
void fate_take_join(struct sdp_channel *channel, const struct join *join);

/* Whether neither end will name it again. */
static inline bool fate_is_sealed(const struct sdp_channel *channel)
{
    return channel->peer->failure || (channel->is_aborted && channel->is_forsaken);
}
