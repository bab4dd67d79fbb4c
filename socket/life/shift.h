/* Decides when a connection on TCP is busy enough for a handshake. */
#pragma once

#include "socket/core/forecast.h"

void shift_start(void);

/* Begins one, unless something speaks against it. */
void shift_consider(struct socket *sock);

/* For a connection that is not busy yet, and whose start is still open. */
void shift_consider_early(struct socket *sock);

/* Under a forced rule. The call may be a read that has outlasted its own handshake. */
void shift_note_first_byte(struct socket *sock);

/* After a call that has moved `bytes` over TCP. */
static inline void shift_count(struct socket *sock, size_t bytes, enum direction direction)
{
    forecast_count(sock, bytes, direction);
    sock->backoff.effort += max_size(bytes, BACKOFF_CALL_EFFORT);
    if (sock->phase == PHASE_TCP &&
        sock->backoff.effort / BACKOFF_CALL_EFFORT >= settings.shift_after)
        shift_consider(sock);
    else if (sock->phase == PHASE_TCP && sock->backoff.start == START_OPEN)
        shift_consider_early(sock);
    if (UNLIKELY(socket_is_forced(sock)) && sock->first_byte_at == 0)
        shift_note_first_byte(sock);
}
