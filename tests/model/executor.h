/* Drives a stream as socket/ does, in steps between any two of which anything else may happen. */
#pragma once

#include "stream/stream.h"
#include "tests/model/world.h"

/* NULL if there is none. It is good until the next event. */
const struct stream *executor_stream(const struct world *world, int side);

void executor_begin(struct world *world, int side);
void executor_forget(struct world *world, int side);

/* Starts the loop of looks that follows. Without a stream they do nothing. */
void executor_tell(struct world *world, int side, struct stream_event event);
void executor_tell_moved(struct world *world, int side, enum event_type type, enum source source,
                         uint8_t token);
void executor_drop_channel(struct world *world, int side);

bool executor_is_steady(const struct world *world, int side);
bool executor_must_inspect(const struct world *world, int side);
bool executor_is_guarded(const struct world *world, int side);

static inline bool executor_is_idle(const struct world *world, int side)
{
    return !world->end[side].is_driving;
}

/* Moves, which are false if they cannot be made. */
bool executor_step(struct world *world, int side);
bool executor_look_on_news(struct world *world, int side);
bool executor_look_on_edge(struct world *world, int side);
bool executor_look_unasked(struct world *world, int side);
bool executor_inspect(struct world *world, int side);
bool executor_audit(struct world *world, int side);
bool executor_end_patience(struct world *world, int side);
bool executor_end_doubt(struct world *world, int side);
bool executor_give_shift_up(struct world *world, int side);
bool executor_tidy(struct world *world, int side);
