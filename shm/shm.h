/* The shared-memory carrier, for two ends on one host. See docs/shared-memory.md. */
#pragma once

#include "base/endpoint.h"
#include "link/handshake.h"
#include "shm/folder/visit.h"

#include <stdbool.h>

extern const struct handshake_ops shm_handshake;

/* Between network namespaces, for a struct shm_visit's request. It only starts and cancels. */
extern const struct handshake_ops shm_visit_handshake;

/*
 * Whether the far socket of the connection from `local` to `peer` is in this network namespace.
 * On the service thread.
 */
bool shm_peer_is_local(const union endpoint *local, const union endpoint *peer);

/* `notice` runs on the service thread when a peer listens for a client's port that nobody calls. */
void shm_on_missed_door(void (*notice)(uint16_t port, bool is_early));
