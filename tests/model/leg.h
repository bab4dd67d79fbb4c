/*
 * The channel of link/channel.h. On a lossy one, landing, `delivered` and `released` are each a
 * move. Each end notices a death in a move of its own, and until then things may land there or not.
 */
#pragma once

#include "stream/event.h"
#include "tests/model/world.h"

bool leg_has_room(const struct world *world, int side);
void leg_send(struct world *world, int side, uint8_t token);
void leg_post(struct world *world, int side, const struct control_message *message);

/* For a message that has left the queue of a channel with zero copy. */
void leg_add_posting(struct world *world, int side, uint8_t posting);
uint32_t leg_posting_type(uint8_t posting);

/* Of those that have landed at `side`. An open fetch hides one that ends the payload. */
bool leg_has_message(const struct world *world, int side);
size_t leg_take_messages(struct world *world, int side, struct control_message *messages);

uint8_t leg_consume(struct world *world, int side);
struct channel_view leg_view(const struct world *world, int side);
bool leg_is_broken(const struct world *world);
void leg_fail(struct world *world, int side);
void leg_destroy(struct world *world, int side);

/* Moves, which are false if they cannot be made. All but the last are for what `side` has sent. */
bool leg_land(struct world *world, int side);
bool leg_confirm(struct world *world, int side);
bool leg_release(struct world *world, int side);
bool leg_notice_death(struct world *world, int side);
