/* The kernel's TCP, with buffers of a few words. A reset arrives at once. */
#pragma once

#include "stream/event.h"
#include "tests/model/world.h"

/* False if it does not take the word. */
bool kernel_write(struct world *world, int side, uint8_t token);

/* There must be one. */
uint8_t kernel_read(struct world *world, int side);

static inline unsigned kernel_unread(const struct world *world, int side)
{
    return world->wire[!side].arrived;
}

bool kernel_has_room(const struct world *world, int side);

/* Moves a word or the FIN to the receiver, if one can go. */
bool kernel_carry(struct world *world, int side);

void kernel_send_fin(struct world *world, int side);
void kernel_reset(struct world *world, int side);
void kernel_close(struct world *world, int side, bool resets);

void kernel_inspect(const struct world *world, int side, bool wants_head, struct tcp_input *input);
void kernel_measure(const struct world *world, int side, struct tcp_output *output);
