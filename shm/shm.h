/* The shared-memory link, for two ends in one network namespace. See docs/shared-memory.md. */
#pragma once

#include "base/endpoint.h"
#include "link/meeting.h"

#include <stdbool.h>

extern const struct meeting_ops shm_meeting;

/*
 * Whether the far socket of the connection from `local` to `peer` is in this network namespace.
 * On the service thread.
 */
bool shm_peer_is_local(const union endpoint *local, const union endpoint *peer);
