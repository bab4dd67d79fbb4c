/* Registering a program's buffer for a transfer, at either end. */
#pragma once

#include "sdp/state.h"

/* For a draft that is still open, a bind or a Write, and the message. */
#define PINNING_SLOTS 3

/*
 * Unlocks the peer while it registers. Other channels go on meanwhile, so `is_possible` checks all
 * again. True leaves no draft open, and the buffer exposed if `access` is the peer's.
 */
bool pinning_take(struct sdp_channel *channel, struct pin *pin, struct iovec bytes,
                  enum access access, bool (*is_possible)(const struct sdp_channel *channel));
