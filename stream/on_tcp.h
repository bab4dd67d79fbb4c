/*
 * The short way for one buffer on a connection that the kernel serves, with the same outcome as
 * the long way of io.h:
 *
 *     if (on_tcp_begin(&call, fd, length, flags, is_write))
 *         return on_tcp_end(&call, REAL(read)(fd, buffer, length), is_write);
 */
#pragma once

#include "stream/call.h"
#include "stream/hidden.h"
#include "stream/table.h"

struct on_tcp {
    struct conn *conn;
    uint64_t generation;
};

/* False if nothing has happened, and the call must go the long way. */
static HOT_INLINE bool on_tcp_begin(struct on_tcp *call, int fd, size_t length, int flags,
                                    bool is_write)
{
    struct conn *conn = fd_map_get(&table, fd);

    if (!conn || conn->phase != PHASE_COUNTING || vfork_is_child)
        return false;
    signals_defer();
    conn_lock(conn);

    /* One test, not five. */
    const bool is_simple = (atomic_load_explicit(&table.slots[fd], memory_order_relaxed) == conn) &
                           (conn->phase == PHASE_COUNTING) & !conn->foreign & !conn->eager &
                           !conn->error & (length / MEET_CALL_EFFORT <= settings.shift_after);

    *call = (struct on_tcp){conn, conn->generation};
    if (LIKELY(is_simple))
        raw_call_begin(conn, is_write);
    hidden_note_flags(conn, flags, is_write);
    conn_unlock(conn);
    signals_resume();
    return is_simple;
}

static HOT_INLINE ssize_t on_tcp_end(const struct on_tcp *call, ssize_t result, bool is_write)
{
    struct conn *conn = call->conn;
    const uint64_t bytes = result > 0 ? (uint64_t)result : 0;
    const uint64_t effort = bytes > MEET_CALL_EFFORT ? bytes : bytes ? MEET_CALL_EFFORT : 0;

    signals_defer();
    conn_lock(conn);

    const bool is_simple = (conn->generation == call->generation) &
                           (conn->phase == PHASE_COUNTING) & (conn->record != &conn->facts) &
                           ((conn->effort + effort) / MEET_CALL_EFFORT < settings.shift_after);

    if (LIKELY(is_simple)) {
        raw_call_end(conn, call->generation, is_write);
        hidden_note_try(conn, result < 0, is_write);
        (is_write ? conn->record->sent : conn->record->received)[PATH_TCP] += bytes;
        conn->effort += effort;
    }
    conn_unlock(conn);
    signals_resume();
    if (LIKELY(is_simple))
        return result;

    const struct io io = {.conn = conn, .generation = call->generation, .is_counted = true};

    return call_end_in_kernel(&io, result, is_write);
}
