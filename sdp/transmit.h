/* Everything that is sent, and the credits that it costs. */
#pragma once

#include "sdp/state.h"

/* As in struct channel_ops. The rest need the peer locked. */
size_t transmit_send(struct channel *base, struct cursor *from);
size_t transmit_lend(struct channel *base, const struct supply *supply);

/* Sends whatever is owed and can go. */
void transmit_owed(struct sdp_peer *peer);

/* The same, and the draft even if it is held. */
void transmit_flush(struct sdp_peer *peer);

/* After a closing message has been queued: sees to it that it arrives, with or without credits. */
void transmit_closing(struct sdp_channel *channel);

/* Sets the time after which such messages go to the mailboxes, if no credit has come. */
void transmit_await_credits(struct sdp_peer *peer);

/* Frees the buffers of unread payload, if the other end is about to run out of credits. */
void transmit_relief(struct sdp_peer *peer);

/* Whether anything waits here for a credit, a slot or the merge timer. */
static inline bool transmit_has_backlog(const struct sdp_peer *peer)
{
    return peer->draft.start || (peer->owed & ~(unsigned)(OWE_REVIEW | OWE_LOOK));
}
