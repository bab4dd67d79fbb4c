/* What serving a read and serving a write have in common. */
#pragma once

#include "stream/conn.h"
#include "stream/io.h"
#include "stream/meet.h"
#include "stream/raw_call.h"

#include <errno.h>

/*
 * Whether the library must serve a call although there is no link yet, so that the call neither
 * delays the meeting nor misses it. `at_stake` is how many bytes it may keep the kernel busy with.
 */
static inline bool call_is_served_early(struct conn *conn, size_t at_stake)
{
    if (conn->eager)
        meet_begin(conn);
    if (conn->phase != PHASE_COUNTING && conn->phase != PHASE_MEETING)
        return false;
    if (conn->eager)
        return conn->phase == PHASE_MEETING;
    return at_stake / MEET_CALL_EFFORT > settings.shift_after;
}

static inline void call_leave_to_kernel(struct conn *conn, struct io *io, bool is_write)
{
    io->conn = conn;
    io->generation = conn->generation;
    io->is_counted = conn->phase != PHASE_PLAIN;
    if (io->is_counted)
        raw_call_begin(conn, is_write);
}

static inline bool call_return(struct io *io, ssize_t result, int saved_errno)
{
    io->result = result < 0 ? -1 : result;
    errno = result < 0 ? (int)-result : saved_errno;
    return true;
}

/* Ends a call that was left to the kernel, and passes its result on. */
ssize_t call_end_in_kernel(const struct io *io, ssize_t result, bool is_write);

/* The result of a served call that has moved `total` bytes before `last` happened. */
ssize_t call_result(struct conn *conn, size_t total, ssize_t last);

/* While the connection was unlocked, its residue may have gone to another process. */
void call_reclaim(struct conn *conn);
