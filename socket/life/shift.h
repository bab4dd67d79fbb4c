/* Decides when a connection on TCP is busy enough for a handshake. */
#pragma once

#include "socket/core/forecast.h"

void shift_start(void);

/* Begins one, unless something speaks against it. */
void shift_consider(struct socket *sock);

/* Under a forced rule. The call may be a read that has outlasted its own handshake. */
void shift_note_first_byte(struct socket *sock);

static inline bool shift_is_due(struct socket *sock)
{
    const uint64_t calls = sock->backoff.effort / BACKOFF_CALL_EFFORT;

    return calls >= settings.shift_after ||
           (calls >= FORECAST_EARLIEST && forecast_advises_haste(sock));
}

/* After a call that has moved `bytes` over TCP. */
static inline void shift_count(struct socket *sock, size_t bytes, enum direction direction)
{
    forecast_count(sock, bytes, direction);
    sock->backoff.effort += max_size(bytes, BACKOFF_CALL_EFFORT);
    if (sock->phase == PHASE_TCP && shift_is_due(sock))
        shift_consider(sock);
    if (UNLIKELY(socket_is_forced(sock)) && sock->first_byte_at == 0)
        shift_note_first_byte(sock);
}
