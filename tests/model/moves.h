/* All that can happen next. */
#pragma once

#include "tests/model/world.h"

/* Who is sure to make a move in the end, if it stays possible. */
enum mover {
    MOVER_NOBODY,
    MOVER_END,
    MOVER_OTHER_END,
    MOVER_NETWORK,
};

/* Moves are numbered from 0 up to this. An odd one is side 1's. */
extern const unsigned move_count;

/* False, with nothing changed, if it cannot be made. */
bool move_make(struct world *world, unsigned move);

enum mover move_mover(const struct world *world, unsigned move);
bool move_is_event(unsigned move);
const char *move_name(unsigned move);

/* The world in which the scenario starts. */
void moves_begin(struct world *world);
