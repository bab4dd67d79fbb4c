/* The bell by which a process asks its relatives' service threads to look at their shares. */
#pragma once

#include "socket/core/socket.h"

/* Before a fork, so that both sides have it. */
bool family_open(void);
void family_close(void);

void family_ring(void);

/* While a socket is subscribed, a ring wakes its task if another process wants it. */
bool family_subscribe(struct socket *sock);
void family_unsubscribe(struct socket *sock);

void family_after_fork(void);
