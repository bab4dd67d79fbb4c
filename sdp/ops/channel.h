/* The operations of link/channel.h on an SDP peer. */
#pragma once

#include "link/channel.h"

extern const struct channel_ops sdp_channel_ops;
