/* A socket's side of the handshake: what peer/ asks of it, and what becomes of the answer. */
#pragma once

#include "socket/core/socket.h"

/* On the service thread, while there is no stream. It unlocks the socket while a carrier works. */
void handshake_tend(struct socket *sock);

/* Frees its request, with which no carrier may be at work: in a forked child, none is. */
void handshake_forget(struct socket *sock);

/* Whether it is on RDMA, or may be about to be, because its route was found to be clear. */
bool handshake_relies_on_route(const struct socket *sock);
