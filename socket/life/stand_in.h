/*
 * When a socket escapes after its writer has gone, nobody is left to replay the unread bytes over
 * TCP. A Unix stream socket that holds them then takes the socket's place behind its descriptors.
 * A TCP socket on loopback would do too, but would make the peer look local to the next program.
 */
#pragma once

#include "socket/core/socket.h"

/* What fits with the usual net.core.wmem_max. */
#define STAND_IN_SIZE ((size_t)384 * 1024)

/*
 * False if the bytes do not fit, or descriptors are short; some may have been read by then. It
 * unlocks the socket while it waits for the rest, so `calls` must count it.
 */
bool stand_in_install(struct socket *sock);
