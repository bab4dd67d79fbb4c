/*
 * A shift costs as much as dozens of calls on TCP. What earlier connections to a port went on to do
 * is the best guess of whether a new one will last long enough to repay that.
 */
#pragma once

#include "link/channel.h"
#include "socket/core/socket.h"

/* Once. Forked children share what is learnt, since some servers make one for each connection. */
void forecast_start(void);

/* After a call on TCP. The large pieces of a stream cost it little beyond their bytes. */
static inline void forecast_count(struct socket *sock, size_t bytes, enum direction direction)
{
    sock->backoff.calls +=
        bytes < BACKOFF_CALL_EFFORT || sock->backoff.has_read != (direction == READING);
    sock->backoff.has_read = direction == READING;
}

/* Once, for a client's connection: whether it is so likely to last that it need not be busy yet. */
bool forecast_advises_haste(const struct socket *sock);

/* For a connection that is busy for the first time: whether it is likely to end too soon. */
bool forecast_advises_patience(struct socket *sock);

/* The channel is ending, or the socket is being closed. */
void forecast_note_channel(struct socket *sock, const struct channel *channel);

/* It is being closed. */
void forecast_learn(const struct socket *sock);
