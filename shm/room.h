/*
 * Which ring a channel writes to. It starts with the small one in its slot, borrows a larger one
 * from the peer's arena when its traffic needs that, and gives it back once it is idle or another
 * channel needs it. These take the peer's lock.
 */
#pragma once

#include "shm/state.h"

/* Has it write to its small ring, which needs all that it has sent to be consumed. */
void shm_room_shrink(struct shm_channel *shm);

/* Moves to a ring that holds `needed` bytes, with those that are unread. False if there is none. */
bool shm_room_widen(struct shm_channel *shm, size_t needed);

/* As tidy() in link/channel.h. */
bool shm_room_tidy(struct channel *channel);

/* The channel is being destroyed: nobody may take its rings until shm_room_give_back(). */
void shm_room_withdraw(struct shm_channel *shm);
void shm_room_give_back(struct shm_channel *shm);

/* A block of slots from the arena, or 0. Has the arena grow before it runs out. */
uint32_t shm_room_take_slots(struct shm_peer *peer);
