#pragma once

#include "link/handshake.h"

extern const struct handshake_ops sdp_handshake;

/* For a caller's brief handshake: whether the other host's share of calls has room for it. */
bool sdp_has_turn(const struct handshake_request *request);
