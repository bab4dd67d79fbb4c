/*
 * A stopped process grants no credits, yet must get every channel's closing messages. No number of
 * buffers would do for that, so each channel has 16 bytes that the other end can write to. With the
 * peer locked.
 */
#pragma once

#include "sdp/state.h"

/* Whether the channel has anything that mailbox_spill() would send. */
bool mailbox_is_needed(const struct sdp_channel *channel);

/*
 * Writes the queued closing messages, and AbortConn if that is owed. Other control messages are
 * dropped, and so are the unsent bytes before a LEAVE. Needs two send slots.
 */
void mailbox_spill(struct sdp_channel *channel);

enum mail {
    MAIL_NONE,
    MAIL_CONTROLS, /* which are now in the channel's queue */
    MAIL_ABORT,    /* and perhaps those too */
    MAIL_MALFORMED,
};

enum mail mailbox_take(struct sdp_channel *channel);
