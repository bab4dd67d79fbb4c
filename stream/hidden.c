#include "stream/hidden.h"

#include "stream/engine.h"
#include "stream/meet.h"
#include "stream/mode.h"
#include "stream/notes.h"
#include "stream/readiness.h"

/* TCP's bytes cost more beside a link, so one direction shifts alone only if it dwarfs the other.
 */
#define MOSTLY 16

void hidden_note_wait(struct conn *conn, unsigned interest)
{
    if (conn->phase == PHASE_ENGAGED && conn->rx.state != RX_TCP && conn->tx.state != TX_TCP)
        return;
    if (interest & POLL_READABLE)
        conn->evidence[0].vouched_calls = CALLS_PER_WAIT;
    if (interest & POLL_WRITABLE)
        conn->evidence[1].vouched_calls = CALLS_PER_WAIT;
    /* It is busy, and has only lacked this. */
    if (conn->facts.reason == REASON_HIDDEN_IO)
        meet_begin(conn);
    conn_advance(conn);
}

static bool blocks(struct conn *conn, bool is_write)
{
    return conn->evidence[is_write].may_block && mode_is_blocking(conn);
}

bool hidden_reads_block(struct conn *conn)
{
    return blocks(conn, false);
}

/* Whoever has asked for a link at once has vouched for the program. */
static bool waits_are_seen(struct conn *conn, bool is_write)
{
    const struct memberships sets = conn_memberships(conn);

    return conn_is_forced(conn) || (conn->eager && !sets.in_unseen_set) || sets.in_seen_set ||
           conn->evidence[is_write].vouched_calls > 0 || blocks(conn, is_write);
}

bool hidden_reads_are_seen(struct conn *conn)
{
    return waits_are_seen(conn, false);
}

/* Most writers never have to wait, and would do so as they do for input. */
bool hidden_writes_are_seen(struct conn *conn)
{
    return (conn->eager || conn->record->sent[PATH_TCP] > 0) &&
           (conn->rx.tcp_end != NOWHERE || waits_are_seen(conn, true) ||
            waits_are_seen(conn, false));
}

bool hidden_allows_meeting(struct conn *conn)
{
    const struct record *record = conn->record;

    return waits_are_seen(conn, false) ||
           (record->sent[PATH_TCP] / MOSTLY >= record->received[PATH_TCP] &&
            !conn_memberships(conn).in_unseen_set && waits_are_seen(conn, true));
}

bool hidden_io_is_proven(const struct conn *conn, uint64_t kernel_count, bool is_write)
{
    const uint64_t seen = is_write ? conn->record->sent[PATH_TCP] + conn->overhead_sent
                                   : conn->record->received[PATH_TCP] + conn->overhead_received;

    return !conn->share && !conn->miscounted && kernel_count > seen;
}

void hidden_give_up(struct conn *conn)
{
    conn_begin_hand_back(conn, REASON_HIDDEN_IO);
    notes_post(conn, NOTE_HAND_BACK, REASON_HIDDEN_IO, 0, 0);
    service_wake(&conn->task);
}
