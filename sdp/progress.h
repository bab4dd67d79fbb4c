/* Polling a peer, answering what has come, and its failure. With the peer locked. */
#pragma once

#include "sdp/state.h"

void progress_poll(struct sdp_peer *peer);

/* The second half of that, after intake_poll(). */
void progress_answer(struct sdp_peer *peer);

/* Empties the completion channel if it has rung, arms the queue, and polls. */
void progress_arm(struct sdp_peer *peer, enum arming arming);

/* Breaks the queue pair, and fails every channel once all that did arrive has been taken in. */
void progress_fail(struct sdp_peer *peer, enum reason reason);
