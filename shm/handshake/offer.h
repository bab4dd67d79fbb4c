/*
 * The caller offers a channel with its greeting, in the pages of a peer that the two processes have
 * or in new ones. The listener takes it and answers.
 */
#pragma once

#include "shm/handshake/attempt.h"

/* `partner` is known to hold the far TCP socket. */
void shm_offer_begin_with(struct handshake *handshake, struct shm_partner partner);
void shm_offer_drop_partner(struct handshake *handshake);

bool shm_offer_is_due(const struct handshake *handshake);
void shm_offer_make(struct handshake *handshake);
void shm_offer_hear(struct handshake *handshake);
