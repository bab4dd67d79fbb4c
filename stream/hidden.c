#include "stream/hidden.h"

#include "base/clock.h"
#include "stream/engine.h"
#include "stream/mode.h"
#include "stream/notes.h"
#include "stream/rx_take.h"
#include "stream/tx.h"

/* What the epoll sets that hold a connection have in common. */
struct memberships {
    bool in_seen_set;
    bool in_unseen_set;
    bool input_wanted;
};

static struct memberships memberships_of(const struct conn *conn)
{
    struct memberships all = {0};

    LIST_EACH (node, &conn->watchers) {
        const struct watcher *watcher = CONTAINER_OF(node, struct watcher, node);

        if (watcher->is_thread)
            continue;
        all.in_seen_set |= *watcher->wait_seen;
        all.in_unseen_set |= !*watcher->wait_seen;
        all.input_wanted |= watcher->wants_input;
    }
    return all;
}

static uint64_t bytes_received(const struct conn *conn)
{
    uint64_t bytes = 0;

    for (int path = 0; path < PATH_COUNT; path++)
        bytes += conn->record->received[path];
    return bytes;
}

void hidden_note_wait(struct conn *conn)
{
    if (conn->evidence.waits_seen)
        return;
    conn->evidence.waits_seen = true;
    conn_advance(conn);
}

/* Whoever has asked for a link at once has vouched for the program. */
bool hidden_waits_are_seen(struct conn *conn)
{
    struct evidence *evidence = &conn->evidence;

    if (!evidence->waits_seen)
        evidence->waits_seen = conn->eager || memberships_of(conn).in_seen_set ||
                               (evidence->read_may_block && mode_is_blocking(conn));
    return evidence->waits_seen;
}

bool hidden_allows_meeting(struct conn *conn)
{
    return hidden_waits_are_seen(conn) ||
           (bytes_received(conn) == 0 && !memberships_of(conn).in_unseen_set);
}

bool hidden_writes_are_seen(const struct conn *conn)
{
    return conn->eager || conn->record->sent[PATH_TCP] > 0;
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

static size_t unread_on_link(const struct conn *conn)
{
    const struct link *link = conn->link;

    return conn->rx.state == RX_LINK ? link->arrived - link->consumed + link->advertised : 0;
}

/* An engaged socket is out of the kernel's epoll sets, which then miss even its TCP bytes. */
static bool kernel_would_wake_more(struct conn *conn)
{
    const struct memberships sets = memberships_of(conn);

    return unread_on_link(conn) > 0 || sets.in_unseen_set ||
           (sets.input_wanted && rx_available(conn) > 0);
}

static void give_to_kernel(struct conn *conn)
{
    if (conn->link) {
        const bool holds_writer_up = unread_on_link(conn) >= conn->link->receive_window / 2;

        conn_hand_back(conn, holds_writer_up ? REASON_STALL : REASON_HIDDEN_IO);
    } else if (conn->rx.fin_seen && tx_is_flushed(&conn->tx)) {
        conn_tell(conn, CHANGE_UNHEARD, -1);
    }
}

void hidden_check(struct conn *conn, uint64_t now)
{
    if (conn->closed || !kernel_would_wake_more(conn)) {
        conn->unread_until = 0;
        return;
    }
    if (conn->unread_until == 0 || conn->unread_from != bytes_received(conn)) {
        conn->unread_until = now + settings.stall_timeout_ms * MILLISECOND;
        conn->unread_from = bytes_received(conn);
    }
    if (now < conn->unread_until)
        service_wake_at(&conn->task, conn->unread_until);
    else
        give_to_kernel(conn);
}
