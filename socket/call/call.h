/* What serving a read and serving a write have in common. */
#pragma once

#include "socket/call/io.h"
#include "socket/call/raw_call.h"
#include "socket/core/forecast.h"
#include "socket/life/shift.h"

/*
 * Whether the library must serve a call although there is no channel yet, so that the call neither
 * delays the handshake nor misses it. `at_stake` is how many bytes it may keep the kernel busy
 * with.
 */
static inline bool call_is_served_early(struct socket *sock, size_t at_stake)
{
    const bool is_eager = socket_is_eager(sock);

    if (LIKELY(!is_eager && at_stake / BACKOFF_CALL_EFFORT <= settings.shift_after) ||
        socket_is_settled(sock) || backoff_is_long_shot(&sock->backoff) ||
        forecast_advises_patience(sock))
        return false;
    if (is_eager)
        shift_consider(sock);
    return !is_eager || sock->phase == PHASE_HANDSHAKE;
}

/* `sock` may be NULL. */
static inline void call_leave_to_kernel(struct socket *sock, struct io *io,
                                        enum direction direction)
{
    io->sock = sock;
    io->generation = sock ? sock->generation : 0;
    io->is_counted = sock && sock->phase != PHASE_KERNEL_ONLY;
    if (io->is_counted)
        raw_call_begin(sock, direction);
}

static inline bool call_return(struct io *io, ssize_t result)
{
    io->result = result;
    if (UNLIKELY(result < 0)) {
        io->result = -1;
        errno = (int)-result;
    }
    return true;
}

/* Ends a call that was left to the kernel, and passes its result on. */
ssize_t call_end_in_kernel(const struct io *io, ssize_t result, enum direction direction);

/* The result of a served call that has moved `total` bytes before `last` happened. */
ssize_t call_result(struct socket *sock, size_t total, ssize_t last);
