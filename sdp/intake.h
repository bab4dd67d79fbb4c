/*
 * Everything that arrives, with the peer locked. Each message is checked before anything in it is
 * used. Nothing here sends.
 */
#pragma once

#include "sdp/state.h"

/*
 * Handles the completions that are waiting, and says whether there were any. A failed request or a
 * malformed message leaves the pair faulty, and OWE_LOOK set.
 */
bool intake_poll(struct sdp_peer *peer);

/* Looks into one channel's mailbox, or into all. Both follow a poll, and do nothing as a rule. */
void intake_mail(struct sdp_channel *channel);
void intake_all_mail(struct sdp_peer *peer);
