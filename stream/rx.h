/* The receiving direction's way from TCP to the channel and back. */
#pragma once

#include "stream/step.h"

/* Takes SHIFT, SHUTDOWN, LEAVE, REPLAY or END. False if it is out of turn. */
bool rx_on_control(const struct step *step, const struct control_message *message);

/* Before a look's messages, and after them. */
void rx_observe(const struct step *step);
void rx_advance(const struct step *step);

/* The channel has just died, or is being dropped. */
void rx_on_channel_end(const struct step *step);

/* This end resets the connection, which empties the kernel's queue. */
void rx_abandon(const struct step *step);

/* Whether TCP alone will bring the right bytes, whatever the writer does next. */
bool rx_is_clear(const struct stream *stream);

static inline bool rx_needs_channel(const struct rx *rx)
{
    return rx->state < RX_DRAINING;
}
