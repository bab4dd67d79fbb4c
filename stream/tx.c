#include "stream/tx.h"

#include "base/clock.h"
#include "base/random.h"
#include "base/sys.h"
#include "stream/engine.h"
#include "stream/hidden.h"
#include "stream/kernel.h"
#include "stream/notes.h"
#include "stream/proof.h"

#include <errno.h>

/* The reader's service thread answers at once, so only a dead link or a stopped peer is slower. */
#define HOLD_LIMIT (1500 * MILLISECOND)

/* A reset that was announced does not come if a process unknown to Shunt holds the socket. */
#define RESET_LIMIT SECOND

/*
 * While accepted bytes live only in this process, its death must not look like a clean end. A
 * reader that has had bytes from a remote link knows a bare FIN for that. One that has had none
 * cannot tell it from the FIN of a writer that missed NOTE_READY, and stayed on TCP.
 */
static bool needs_guard(const struct conn *conn)
{
    const struct tx *tx = &conn->tx;
    const struct link *link = conn->link;

    if (spill_length(&tx->backlog) > 0)
        return true;
    return link && !link->local && link->released == 0 &&
           (tx->state == TX_LINK || (tx->state == TX_CLOSED && !link->delivered));
}

void tx_update_guard(struct conn *conn)
{
    struct tx *tx = &conn->tx;
    const bool wanted = needs_guard(conn);

    if (tx->guarded == wanted)
        return;
    if (wanted)
        tx->linger = kernel_get_linger(conn->fd);
    kernel_set_linger(conn->fd, wanted ? (struct linger){.l_onoff = 1} : tx->linger);
    tx->guarded = wanted;
}

static void enter(struct conn *conn, enum tx_state state)
{
    conn->tx.state = state;
    conn->record->sending_on = state == TX_LINK ? conn->link->carrier : CARRIER_TCP;
    tx_update_guard(conn);
}

static void prepend(struct conn *conn, const void *bytes, size_t length)
{
    conn->overhead_sent += length;
    conn->tx.backlog.head -= length;
    memcpy(conn->tx.backlog.head, bytes, length);
}

static ssize_t give_kernel(struct conn *conn, struct cursor *from, int flags)
{
    const struct cursor start = *from;
    const ssize_t count = kernel_send(conn->fd, from, flags);

    if (count <= 0)
        return count;
    if (conn->proof.written.open)
        proof_saw_write(conn, &start, (size_t)count);
    conn->tx.tcp_written += (uint64_t)count;
    return count;
}

static void flush_to_kernel(struct conn *conn, struct cursor *rest)
{
    const ssize_t count = give_kernel(conn, rest, 0);

    if (count > 0) {
        kernel_push(conn->fd);
    } else if (count != -EAGAIN) {
        /* The kernel gives a connection's error once, and this was not the program's call. */
        if (count != -EPIPE)
            conn->error = (int)-count;
        cursor_skip(rest, rest->left);
    }
}

/* Bytes in the backlog are counted as TCP's, until the link takes them. */
static void flush(struct conn *conn)
{
    struct tx *tx = &conn->tx;
    struct cursor rest = cursor_of(tx->backlog.head, spill_length(&tx->backlog));

    if (rest.left == 0 || tx_is_held(tx))
        return;
    if (tx->state == TX_LINK)
        conn->record->sent[PATH_TCP] -= tx_give_link(conn, &rest);
    else
        flush_to_kernel(conn, &rest);
    tx->backlog.head = rest.at;
    if (rest.left == 0)
        conn_wake(conn);
}

static ssize_t give_hold(struct conn *conn, struct cursor *from)
{
    struct tx *tx = &conn->tx;
    const size_t count = min_size(from->left, (size_t)(tx->hold_end - tx->backlog.tail));

    if (count == 0)
        return -EAGAIN;
    cursor_read(from, tx->backlog.tail, count);
    tx->backlog.tail += count;
    tx_update_guard(conn);
    return (ssize_t)count;
}

ssize_t tx_give(struct conn *conn, struct cursor *from, int flags)
{
    struct tx *tx = &conn->tx;
    ssize_t count;

    if (conn->error || tx->shut) {
        const int error = conn_take_error(conn);

        return error ? -error : -EPIPE;
    }
    if (from->left == 0)
        return tx->state == TX_BACK ? kernel_send(conn->fd, from, flags) : 0;
    if (tx_writes_link(tx)) {
        count = (ssize_t)tx_give_link(conn, from);
        return count > 0 ? count : -EAGAIN;
    }
    if (tx_is_held(tx))
        count = give_hold(conn, from);
    else if (tx_is_barred(tx))
        count = -EAGAIN;
    else
        count = give_kernel(conn, from, flags);
    if (count > 0)
        conn->record->sent[PATH_TCP] += (uint64_t)count;
    return count;
}

static void go_back(struct conn *conn)
{
    enter(conn, TX_BACK);
    notes_post(conn, NOTE_RESUMED, 0, 0, 0);
}

bool tx_locate(struct conn *conn)
{
    struct tx *tx = &conn->tx;

    /* A kernel whose counters miss bytes that Shunt has seen go by cannot be trusted with this. */
    const bool is_known = kernel_bytes_written(conn->fd, conn->facts.accepted, &tx->tcp_written) &&
                          tx->tcp_written >= conn->record->sent[PATH_TCP];

    if (is_known && !hidden_io_is_proven(conn, tx->tcp_written, true))
        return true;
    if (is_known)
        hidden_give_up(conn);
    go_back(conn);
    return false;
}

void tx_hold(struct conn *conn, enum tx_state state)
{
    struct tx *tx = &conn->tx;

    tx->backlog.head = tx->backlog.tail = tx->hold_end - TX_HOLD_SIZE;
    tx->hold_until = clock_now() + HOLD_LIMIT;
    service_wake_at(&conn->task, tx->hold_until);
    enter(conn, state);
}

static void shift(struct conn *conn)
{
    struct tx *tx = &conn->tx;
    const bool local = conn->link->local;

    if (!tx_locate(conn))
        return;
    if (!local && !random_fill(tx->marker, sizeof tx->marker)) {
        go_back(conn);
        return;
    }
    kernel_push(conn->fd);
    notes_post(conn, NOTE_SHIFT, tx->tcp_written, tx->marker[0], tx->marker[1]);
    /* After a link's death the reader can find the record only if it knows this offset. */
    if (local)
        enter(conn, TX_LINK);
    else
        tx_hold(conn, TX_HELD_FOR_SHIFT);
    conn_wake(conn);
}

static void advance_on_tcp(struct conn *conn)
{
    const struct tx *tx = &conn->tx;

    if (tx->shut || tx->closing || conn->handing_back)
        go_back(conn);
    else if (!tx->offered || !hidden_writes_are_seen(conn) || conn->raw_writers > 0 ||
             spill_length(&tx->backlog) > 0)
        return;
    else if (conn->proof.trusted)
        shift(conn);
    else
        proof_advance(conn);
}

/* With both directions over, the kernel must get its FINs: its resets and errors depend on them. */
static bool input_is_over(const struct rx *rx)
{
    return rx->shut || rx->writer_shut || rx->writer_closed || rx->fin_seen;
}

static bool may_send_fin(const struct conn *conn)
{
    if (conn->tx.state == TX_CLOSED)
        return !conn->link || conn->link->delivered;
    return conn->tx.state == TX_BACK && spill_length(&conn->tx.backlog) == 0;
}

static void advance_on_link(struct conn *conn)
{
    struct tx *tx = &conn->tx;

    if (conn->link->lent && (tx->shut || tx->closing))
        conn->link->ops->recall(conn->link);
    if (conn->link->lent || spill_length(&tx->backlog) > 0)
        return;
    if (tx->shut && !tx->shut_posted) {
        notes_post(conn, NOTE_SHUTDOWN, 0, 0, 0);
        tx->shut_posted = true;
    }
    if (tx->closing || (tx->shut && input_is_over(&conn->rx))) {
        notes_post(conn, NOTE_CLOSE, 0, 0, 0);
        enter(conn, TX_CLOSED);
    }
}

/* Writes in the meantime would find the kernel's buffer empty, where TCP's would have been full. */
static void await_reset(struct conn *conn)
{
    struct tx *tx = &conn->tx;

    if (!conn->closed && !kernel_is_dead(conn->fd) && clock_now() < tx->doomed_until) {
        service_wake_at(&conn->task, tx->doomed_until);
        return;
    }
    tx->doomed_until = 0;
    conn_wake(conn);
}

void tx_advance(struct conn *conn)
{
    struct tx *tx = &conn->tx;

    if (tx->doomed_until)
        await_reset(conn);
    flush(conn);
    if (tx->state == TX_TCP)
        advance_on_tcp(conn);
    if (tx->state == TX_LINK)
        advance_on_link(conn);
    tx_update_guard(conn);
    /* The kernel knows nothing of a write that the link refused. */
    if (tx->refused_at && tx->state == TX_BACK && !tx_is_barred(tx)) {
        kernel_announce_room(conn->fd);
        tx->refused_at = 0;
    }
    if (tx->shut && !tx->shut_done && may_send_fin(conn)) {
        sys_shutdown(conn->fd, SHUT_WR);
        tx->shut_done = true;
        conn_wake(conn);
    }
}

bool tx_on_ready(struct conn *conn)
{
    if (conn->tx.state == TX_HELD_FOR_SHIFT) {
        enter(conn, TX_LINK);
    } else if (conn->tx.state == TX_HELD_FOR_PROOF) {
        prepend(conn, &conn->proof.own, sizeof conn->proof.own);
        enter(conn, TX_TCP);
    } else {
        return false;
    }
    return true;
}

void tx_count_loan(struct conn *conn, size_t done)
{
    conn->record->sent[PATH_ZCOPY] += done - conn->tx.precounted;
    conn->tx.precounted = 0;
    if (done > 0)
        conn->record->carrier = CARRIER_RDMA;
}

/* Bytes count for the carrier that takes them last. */
static void recount_as_tcp(struct conn *conn, uint64_t from)
{
    const struct link *link = conn->link;
    uint64_t *sent = conn->record->sent;
    uint64_t bytes = link_extent(link) - from;

    sent[PATH_TCP] += bytes;
    if (link->lent) {
        const size_t of_loan = min_size(bytes, link->lent->length);

        conn->tx.precounted = link->lent->length;
        sent[PATH_ZCOPY] += link->lent->length - of_loan;
        bytes -= of_loan;
    }

    const uint64_t copied = min_size(bytes, sent[link->copy_path]);

    sent[link->copy_path] -= copied;
    sent[PATH_ZCOPY] -= min_size(bytes - copied, sent[PATH_ZCOPY]);
}

/* Puts the link's bytes from offset `from` on before whatever the backlog holds. */
static void take_back(struct conn *conn, uint64_t from)
{
    struct link *link = conn->link;
    struct spill *backlog = &conn->tx.backlog;
    const size_t length = link_extent(link) - from;

    recount_as_tcp(conn, from);
    link->ops->reclaim(link, from, backlog->head);
    backlog->head -= length;
}

static void drop_link_bytes(struct conn *conn)
{
    if (conn->link && (conn->tx.state == TX_LINK || conn->tx.state == TX_CLOSED))
        conn->link->ops->reclaim(conn->link, link_extent(conn->link), NULL);
}

bool tx_on_stop(struct conn *conn, uint64_t consumed, bool discard)
{
    const struct link *link = conn->link;

    if (!tx_needs_link(&conn->tx))
        return true;
    if (consumed < link->released || consumed > link_extent(link) ||
        link_extent(link) - consumed > link->reclaim_limit)
        return false;
    /* Only the link's bytes can be left unread, and a stranger is never sent any. */
    if (discard && conn->tx.state != TX_LINK)
        return false;
    if (discard) {
        drop_link_bytes(conn);
        conn->tx.backlog.head = conn->tx.backlog.tail;
        conn->tx.doomed_until = clock_now() + RESET_LIMIT;
    } else if (conn->tx.state == TX_LINK) {
        take_back(conn, consumed);
    }
    go_back(conn);
    return true;
}

static void replay_behind_record(struct conn *conn)
{
    const struct replay_record record = {
        .marker = {htole64(conn->tx.marker[0]), htole64(conn->tx.marker[1])},
        .from = htole64(conn->link->released)};

    take_back(conn, conn->link->released);
    prepend(conn, &record, sizeof record);
}

bool tx_on_link_death(struct conn *conn)
{
    const struct link *link = conn->link;
    const enum tx_state state = conn->tx.state;
    bool whole = true;

    if (state == TX_LINK && link->local) {
        /* Only the peer's death ends a local link, and TCP resets if that leaves bytes unread. */
        whole = link->released == link->sent;
        drop_link_bytes(conn);
    } else if (state == TX_CLOSED && (link->delivered || conn->rx.writer_closed)) {
        drop_link_bytes(conn);
    } else if (state == TX_LINK || state == TX_CLOSED) {
        replay_behind_record(conn);
    }
    enter(conn, TX_BACK);
    return whole;
}

void tx_abandon(struct conn *conn)
{
    drop_link_bytes(conn);
    conn->tx.backlog.head = conn->tx.backlog.tail;
    enter(conn, TX_BACK);
}

size_t tx_unsent_on_link(const struct conn *conn)
{
    const struct link *link = conn->link;

    /* As with TCP, bytes that wait at the reader count only once they hold the writer up. */
    return conn->tx.state == TX_LINK && (!link->delivered || (!link->writable && !conn->tx.shut))
               ? link->sent - link->released
               : 0;
}

size_t tx_unsent(struct conn *conn)
{
    return kernel_unacknowledged(conn->fd) + spill_length(&conn->tx.backlog) +
           tx_unsent_on_link(conn);
}
