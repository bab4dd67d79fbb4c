/* Brings all that depends on a stream's state into line with it, once the stream is at rest. */
#pragma once

#include "socket/shifted/spell.h"

/* `may_offer` and `may_shift` are the last look's. */
void settle_all(struct socket *sock, bool may_offer, bool may_shift);

/* Also before a step's actions, and when a burst of writes begins or ends. */
void settle_guard(struct socket *sock);

/* The channel's events that the service must hear of while the program is elsewhere. */
unsigned settle_unattended_wants(const struct spell *spell);
