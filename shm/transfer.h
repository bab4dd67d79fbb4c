/* The data path of a shared-memory channel. */
#pragma once

#include "shm/state.h"

/* As in struct channel_ops. */
void shm_progress(struct channel *channel, unsigned wants);
size_t shm_send(struct channel *channel, struct cursor *from);
size_t shm_receive(struct channel *channel, struct cursor *to, enum channel_take take);
size_t shm_poll_receive(struct channel *channel, struct cursor *to);

/* Brings every field of the channel up to date, whatever that costs. */
void shm_take_in_everything(struct shm_channel *shm);

void shm_end_sending(struct shm_channel *shm);

/* The first reason stands. */
void shm_set_failure(struct shm_channel *shm, enum reason reason);

/* After a change to `news`. */
void shm_tell_news(struct shm_channel *shm);

/* The peer will see REASON_LINK_FAILED. */
void shm_tell_gone(struct shm_channel *shm);
