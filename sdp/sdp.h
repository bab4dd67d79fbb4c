/* The RDMA link: the Sockets Direct Protocol on one reliable queue pair. See docs/sdp.md. */
#pragma once

#include "link/meeting.h"

extern const struct meeting_ops sdp_meeting;
