#include "stream/rx.h"

#include "base/clock.h"
#include "stream/engine.h"
#include "stream/hidden.h"
#include "stream/kernel.h"
#include "stream/notes.h"
#include "stream/proof.h"
#include "stream/rx_take.h"

/* How long TCP may be ahead of a remote link before the link counts as dead. */
#define DOUBT (2 * SECOND)

static void enter(struct conn *conn, enum rx_state state)
{
    conn->rx.state = state;
    conn->record->receiving_on = state == RX_LINK ? conn->link->carrier : CARRIER_TCP;
}

void rx_pull(struct conn *conn)
{
    struct link *link = conn->link;
    struct rx *rx = &conn->rx;

    if (!link || rx->tcp_end == NOWHERE || !rx_needs_link(rx))
        return;

    struct cursor room = cursor_of(rx->leftover.tail, link->receive_window);

    rx->leftover.tail += link->ops->receive(link, &room, LINK_CONSUME);
    rx->taken = link->consumed;
    rx->ended = rx->writer_shut;
}

static void stop(struct conn *conn, bool discard)
{
    struct rx *rx = &conn->rx;

    rx->taken = rx->plain_from = conn->link->consumed;
    rx->ended = rx->writer_shut && rx->taken == conn->link->arrived;
    notes_post(conn, NOTE_STOP, rx->taken, discard, 0);
    enter(conn, rx->state == RX_TCP ? RX_BACK : RX_STOPPED);
}

static void offer(struct conn *conn)
{
    if (!kernel_bytes_read(conn->fd, &conn->rx.tcp_read)) {
        stop(conn, false);
    } else if (hidden_io_is_proven(conn, conn->rx.tcp_read, false)) {
        hidden_give_up(conn);
        stop(conn, false);
    } else {
        notes_post(conn, NOTE_OFFER, 0, 0, 0);
        enter(conn, RX_OFFERED);
    }
}

void rx_advance(struct conn *conn)
{
    const struct rx *rx = &conn->rx;

    if (!conn_has_live_link(conn) || rx->state > RX_LINK || rx->fetching)
        return;
    /* Stopping at the end lets the writer go on to the kernel's own shutdown. */
    if (rx->stop_wanted || (rx->ended && conn->link->consumed == conn->link->arrived))
        stop(conn, false);
    else if (rx->state == RX_TCP && hidden_reads_are_seen(conn) && conn->raw_readers == 0)
        offer(conn);
    else if (rx->state == RX_OFFERED && rx->asked_until)
        proof_admit(conn);
}

bool rx_on_shift(struct conn *conn, const struct note *note)
{
    struct rx *rx = &conn->rx;
    const bool local = conn->link->local;

    if (rx->state == RX_TCP || rx->tcp_end != NOWHERE || !conn->proof.trusted)
        return false;
    /* A remote writer waits for NOTE_READY, and will find NOTE_STOP in its place. */
    if (rx->state > RX_STOPPED || (rx->state == RX_STOPPED && !local))
        return true;
    /* This thread was held up in a read for so long that the writer has gone on over TCP. */
    if (note->value[0] < rx->tcp_read && !local) {
        conn_fail_link(conn, REASON_LINK_FAILED);
        return true;
    }
    if (note->value[0] < rx->tcp_read || note->value[0] == NOWHERE)
        return false;

    rx->tcp_end = note->value[0];
    rx->marker[0] = note->value[1];
    rx->marker[1] = note->value[2];
    if (rx->state == RX_OFFERED)
        enter(conn, RX_LINK);
    if (!local)
        notes_post(conn, NOTE_READY, 0, 0, 0);
    service_wake(&conn->kernel_task);
    return true;
}

bool rx_on_shutdown(struct conn *conn)
{
    struct rx *rx = &conn->rx;

    if (!rx_needs_link(rx))
        return true;
    if (rx->tcp_end == NOWHERE || rx->writer_shut)
        return false;
    rx->writer_shut = true;
    rx->ended = rx->state == RX_LINK || rx->taken == conn->link->arrived;
    return true;
}

bool rx_on_close(struct conn *conn)
{
    struct rx *rx = &conn->rx;

    if (rx->writer_closed || (rx_needs_link(rx) && rx->tcp_end == NOWHERE))
        return false;
    rx->writer_closed = true;
    if (!rx_needs_link(rx))
        return true;
    rx_pull(conn);
    rx->plain_from = rx->taken;
    /* A remote writer that cannot tell whether this note has arrived will still replay. */
    enter(conn, conn->link->local ? RX_BACK : RX_ORPHANED);
    service_wake(&conn->kernel_task);
    return true;
}

bool rx_on_resumed(struct conn *conn)
{
    if (conn->rx.state == RX_LINK)
        return false;
    if (rx_needs_link(&conn->rx))
        enter(conn, RX_BACK);
    service_wake(&conn->kernel_task);
    return true;
}

void rx_on_link_death(struct conn *conn)
{
    struct rx *rx = &conn->rx;

    if (!rx_needs_link(rx))
        return;
    rx_pull(conn);
    /* The writer may not have had NOTE_READY, and then it just goes on over TCP. */
    if (rx->taken == 0)
        rx->plain_from = 0;
    enter(conn, rx->tcp_end == NOWHERE || conn->link->local ? RX_BACK : RX_ORPHANED);
    service_wake(&conn->kernel_task);
}

/* TCP now brings the link's bytes from offset `from` on. */
static void expect_replay(struct conn *conn, uint64_t from)
{
    struct rx *rx = &conn->rx;

    if (from > rx->taken) {
        conn_reset(conn, REASON_PROTOCOL);
        return;
    }
    /* Taking the replay's copy, and not the leftover, makes the socket plain the sooner. */
    const size_t dropped = min_size(rx->taken - from, spill_length(&rx->leftover));

    rx->leftover.tail -= dropped;
    rx->skip = rx->taken - from - dropped;
    if (dropped > 0)
        rx->ended = false;
    enter(conn, RX_BACK);
}

/* Waits a while for the link to explain what TCP shows. True once that has been too long. */
static bool doubted_long_enough(struct conn *conn)
{
    const uint64_t now = clock_now();

    if (conn->rx.doubt_until == 0)
        conn->rx.doubt_until = now + DOUBT;
    service_wake_at(&conn->kernel_task, conn->rx.doubt_until);
    return now >= conn->rx.doubt_until;
}

static void judge_plain_bytes(struct conn *conn)
{
    struct rx *rx = &conn->rx;

    if (rx->state == RX_LINK && conn->link) {
        /* Either the writer gave the link up before its first byte, or it wrote past Shunt. */
        if (conn->link->local || conn->link->arrived > 0) {
            conn_log(conn, "the peer wrote to the TCP socket behind the library's back");
            conn_reset(conn, REASON_ESCAPE);
            return;
        }
        conn_fail_link(conn, REASON_LINK_FAILED);
    }
    if (rx->state == RX_STOPPED || rx->state == RX_ORPHANED)
        expect_replay(conn, rx->plain_from);
}

static void judge_bytes(struct conn *conn, size_t unread)
{
    struct rx *rx = &conn->rx;
    const uint64_t marker[2] = {htole64(rx->marker[0]), htole64(rx->marker[1])};
    struct replay_record record;
    struct cursor into = cursor_of(&record, sizeof record);
    const ssize_t peeked = kernel_receive(conn->fd, &into, unread, LINK_PEEK);

    if (peeked <= 0)
        return;
    if ((conn->link && conn->link->local) ||
        memcmp(&record, marker, min_size((size_t)peeked, sizeof marker)) != 0) {
        judge_plain_bytes(conn);
    } else if ((size_t)peeked == sizeof record) {
        conn_fail_link(conn, REASON_LINK_FAILED);
        into = cursor_of(&record, sizeof record);
        if (rx->state == RX_ORPHANED &&
            kernel_receive(conn->fd, &into, sizeof record, LINK_CONSUME) > 0) {
            expect_replay(conn, le64toh(record.from));
            conn->overhead_received += sizeof record + rx->skip;
        }
    } else if (rx->fin_seen || doubted_long_enough(conn)) {
        /* One byte of payload matches a marker now and then; more do so too rarely to risk it. */
        if (peeked == 1)
            judge_plain_bytes(conn);
        else if (rx->fin_seen)
            conn_reset(conn, REASON_LINK_FAILED);
    }
}

static void judge_fin(struct conn *conn)
{
    struct rx *rx = &conn->rx;

    if (rx_needs_link(rx)) {
        if (!conn->link->local && !doubted_long_enough(conn))
            return;
        conn_fail_link(conn, REASON_LINK_FAILED);
    }
    if (rx->state != RX_ORPHANED)
        return;
    /* A writer that had shifted, and died before its first byte came, would have left a reset. */
    if (rx->ended || rx->writer_closed || rx->taken == 0)
        enter(conn, RX_BACK);
    else
        conn_reset(conn, REASON_LINK_FAILED);
}

static bool awaits_verdict(const struct rx *rx)
{
    return rx->tcp_end != NOWHERE && !rx_before_shift(rx) && rx->state < RX_BACK;
}

void rx_inspect(struct conn *conn)
{
    struct rx *rx = &conn->rx;

    if (conn->fd < 0)
        return;
    /* In this order: whatever the peer did before what the kernel shows is then on the link. */
    rx->fin_seen = kernel_input_ended(conn->fd);
    const bool was_reset = rx->fin_seen && kernel_has_error(conn->fd);
    const size_t unread = kernel_unread(conn->fd);
    const uint64_t tcp_read = rx->tcp_read;
    conn_refresh(conn, LINK_IN);

    if (was_reset)
        conn_on_peer_reset(conn);
    else if (rx->tcp_read == rx->proof_at)
        proof_swallow(conn);
    else if (awaits_verdict(rx) && unread > 0 && tcp_read == rx->tcp_read)
        judge_bytes(conn, unread);
    else if (awaits_verdict(rx) && rx->fin_seen)
        judge_fin(conn);

    if (rx->state != RX_BACK)
        return;
    if (rx->skip > 0 && !was_reset)
        rx_drop_replayed(conn);
    if (rx->fin_seen)
        rx->ended = false;
}

bool rx_close(struct conn *conn)
{
    struct rx *rx = &conn->rx;
    const struct link *link = conn->link;
    const bool on_link = conn_has_live_link(conn) && rx_needs_link(rx);
    const bool unread = spill_length(&rx->leftover) > 0 ||
                        (on_link && (link->arrived > link->consumed || link->advertised > 0));

    if (on_link && rx->state != RX_STOPPED)
        stop(conn, unread);
    enter(conn, RX_CLOSED);
    return unread;
}

void rx_abandon(struct conn *conn)
{
    struct rx *rx = &conn->rx;

    if (rx->tcp_end == NOWHERE || rx->tcp_read + kernel_unread(conn->fd) < rx->tcp_end)
        rx->leftover.tail = rx->leftover.head;
    /* What the kernel holds past the shift cannot be told from a record or a repeat. */
    if (rx->state != RX_CLOSED)
        enter(conn, RX_BACK);
    rx->ended = false;
}

bool rx_is_plain(const struct rx *rx)
{
    return rx->state == RX_CLOSED || (rx->state == RX_BACK && spill_length(&rx->leftover) == 0 &&
                                      rx->skip == 0 && !rx->ended && rx->proof_at == NOWHERE);
}
