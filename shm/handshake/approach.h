/*
 * How the two ends find each other: one listens at a door, and the other calls there. Neither
 * greets a process that is not known to hold the far TCP socket: see shm/handshake/partner.h.
 */
#pragma once

#include "shm/handshake/attempt.h"

void shm_approach_begin(struct handshake *handshake);
void shm_approach_end(struct handshake *handshake);

/* Whether it has yet to listen, or to get through. */
bool shm_approach_is_due(const struct handshake *handshake);
void shm_approach_try(struct handshake *handshake, uint64_t now);
void shm_approach_lengthen_pause(struct handshake *handshake);

void shm_approach_take_callers(struct handshake *handshake);
void shm_approach_hear_candidate(struct handshake *handshake);

void shm_approach_after_fork(void);
