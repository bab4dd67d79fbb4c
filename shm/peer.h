/*
 * The table of shared-memory peers. A peer is made by the first handshake between two processes,
 * and lasts a little longer than its last channel. All on the service thread.
 */
#pragma once

#include "shm/state.h"

/* Called when a peer says that the connection from `port` has begun to listen. */
void shm_peers_on_door(void (*notice)(uint16_t port, bool is_early));

/*
 * Whether the peers so far have needed lanes, and another would get none. TCP then serves it
 * better.
 */
bool shm_peers_lack_lanes(void);

/* Maps `file`, which stays open. Unless it gives a reason, the peer needs a doorbell or its end. */
enum reason shm_peer_create(struct shm_peer **made, int file, uint32_t window, enum shm_side side,
                            const struct ucred *other, uint64_t name);

/* Takes `doorbell` over, which the service must not be watching. */
void shm_peer_connect(struct shm_peer *peer, int doorbell);

/* It gets no more channels, and goes with the last of those that it has. */
void shm_peer_retire(struct shm_peer *peer);

/* One that this side has made with that process and that has room, or NULL. */
struct shm_peer *shm_peer_for_caller(const struct ucred *other);
struct shm_peer *shm_peer_for_listener(const struct ucred *other, uint64_t name);

/* Tells those that may hold the far end that a connection has begun to listen. */
void shm_peers_announce_door(uint16_t server_port, uint16_t client_port, bool is_early);

/* Retires all. */
void shm_peers_rest(void);

/* In a forked child: forgets the parent's peers. */
void shm_peers_after_fork(void);
