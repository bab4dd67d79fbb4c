/*
 * A channel in a slot of its peer's arena: its making, its control messages and its end. All on the
 * service thread. shm/transfer.h moves payload.
 */
#pragma once

#include "link/handshake.h"
#include "shm/state.h"

/* What the caller tells the listener of a channel. */
struct shm_offer {
    uint32_t number;
    uint32_t block;
    uint32_t ticket; /* so that an offer that was taken back cannot be taken for a later one */
};

/* The caller's end. NULL if there is no room for now. */
struct shm_channel *shm_channel_offer(struct shm_peer *peer,
                                      const struct handshake_request *request,
                                      struct shm_offer *offer);

/* The listener's end. NULL if the offer is malformed or was taken back, or memory is short. */
struct shm_channel *shm_channel_accept(struct shm_peer *peer,
                                       const struct handshake_request *request,
                                       const struct shm_offer *offer);

/* Before its first use. */
void shm_channel_set_window(struct shm_channel *shm, uint32_t window);

/* Likewise, if no kernel vouches for the peer. The channel withdraws `notice` once it is proved. */
void shm_channel_distrust(struct shm_channel *shm, struct shm_notice *notice);

/* As destroy() in link/peer.h. */
void shm_channel_destroy(struct channel *channel);

/* Frees the blocks of destroyed channels that the other side is done with, or those of `all`. */
void shm_channels_sweep(struct shm_peer *peer, bool all);

/* The peer has failed: has each channel's task find that. */
void shm_channels_fail(struct shm_peer *peer);
