/* What must hold, as the programs see it, and each exception to it. */
#pragma once

#include "tests/model/world.h"

void promise_check_word(struct world *world, int side, uint8_t token);
void promise_check_clean_end(struct world *world, int side);

/* Just after the move that has reset the connection. */
void promise_check_reset(const struct world *world);

/* `side` has done all that it can without a step of the other end. */
void promise_check_alone(const struct world *world, int side);

/* So have both. */
void promise_check_at_rest(const struct world *world);

void promise_note_step(struct world *world);
void promise_note_hidden_write(struct world *world, int side);
void promise_note_death(struct world *world, int side);
