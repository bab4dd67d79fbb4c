/*
 * In a crowd both ends of a connection wait for a turn, and they would seldom get it together. So
 * the client's turn decides: a known peer says when it listens, and the accepting end then calls,
 * out of turn. All here are hints, by the client's port, and all but the last for the
 * service thread.
 */
#pragma once

#include "socket/core/socket.h"

/* The socket is busy but is not calling: it is in the queue, or nobody has answered it. */
void invitation_await(struct socket *sock);

/* Returns what awaited it, or NULL. That is unlocked, and may be another connection by now. */
struct socket *invitation_deliver(uint16_t port, bool is_early);

/* Whether the socket has one. It awaits none any more. */
bool invitation_take(const struct socket *sock);

/*
 * Whether its client has just started early. It takes a call of the program's to ask: a process
 * that merely holds the socket may have left it to another.
 */
bool invitation_take_early(struct socket *sock);
