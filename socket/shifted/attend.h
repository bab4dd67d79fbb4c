/* What the service thread does for a stream while the program is elsewhere. */
#pragma once

#include "socket/shifted/spell.h"

/* The stream's timers, the watchdogs, and listening to the channel. */
void attend_stream(struct socket *sock);

/* Has the service look whenever the TCP socket has news. False if it cannot. */
bool attend_kernel(struct socket *sock);
