#include "stream/engine.h"

#include "base/sys.h"
#include "stream/activity.h"
#include "stream/hidden.h"
#include "stream/kernel.h"
#include "stream/meet.h"
#include "stream/notes.h"
#include "stream/rx.h"
#include "stream/tx.h"
#include "stream/vfork.h"

#include <errno.h>

static void give_reason(struct conn *conn, enum reason reason, const char *what)
{
    if (conn->facts.reason == REASON_NONE)
        conn_set_reason(conn, reason);
    conn_log(conn, "%s (%s): %s", what, reason_word(reason), reason_text(reason));
}

static void kill_link(struct conn *conn, enum reason reason)
{
    if (conn_has_live_link(conn) && !conn->link->failure)
        conn->link->ops->fail(conn->link, reason);
    conn->link_dead = true;
    conn->steady = false;
    service_wake(&conn->task);
}

void conn_reset(struct conn *conn, enum reason reason)
{
    struct rx *rx = &conn->rx;

    give_reason(conn, reason, "reset");
    conn_set_reason(conn, reason);
    /* An EPIPE that the library's own write has drawn would outlast the reset. */
    if (conn->phase == PHASE_ENGAGED)
        kernel_get_int(conn->fd, SOL_SOCKET, SO_ERROR);
    kernel_reset(conn->fd);

    const bool kernel_will_tell = kernel_has_error(conn->fd);

    /* As after a real reset: the error comes once, and then the end of the stream. */
    if (kernel_will_tell || conn->phase == PHASE_ENGAGED)
        sys_shutdown(conn->fd, SHUT_RDWR);
    if (conn->phase != PHASE_ENGAGED)
        return;
    kill_link(conn, reason);
    rx_abandon(conn);
    tx_abandon(conn);
    /* The reset has emptied the kernel's queue. */
    rx->tcp_end = rx->skip = 0;
    rx->proof_at = NOWHERE;
    conn->error = kernel_will_tell ? 0 : ECONNRESET;
    conn->lingering = conn->may_meet_again = false;
    conn_changed(conn);
}

void conn_on_peer_reset(struct conn *conn)
{
    struct rx *rx = &conn->rx;

    if (conn->link_dead && rx->state >= RX_BACK && conn->tx.state == TX_BACK && rx->skip == 0)
        return;

    /* Past these the kernel may hold a record or a repeat, which no reader must see. */
    const bool is_muddled = rx->proof_at != NOWHERE || rx->skip > 0 ||
                            (rx->state < RX_BACK && rx->tcp_end != NOWHERE &&
                             rx->tcp_read + kernel_unread(conn->fd) > rx->tcp_end);
    const bool may_be_short = rx->tcp_end != NOWHERE && rx->state < RX_BACK && !rx->writer_shut &&
                              !rx->writer_closed && !(conn->link && conn->link->local);
    const int error =
        is_muddled || may_be_short ? kernel_get_int(conn->fd, SOL_SOCKET, SO_ERROR) : 0;

    /* A FIN came first, and only a later write was refused: what precedes the FIN decides. */
    if (error == EPIPE) {
        conn_fail_link(conn, REASON_LINK_FAILED);
        tx_abandon(conn);
        service_wake(&conn->kernel_task);
        return;
    }
    conn->error = error ? error : conn->error;
    kill_link(conn, REASON_LINK_FAILED);
    rx_pull(conn);
    if (is_muddled) {
        conn_reset(conn, REASON_LINK_FAILED);
        return;
    }
    rx_abandon(conn);
    tx_abandon(conn);
    if (spill_length(&rx->leftover) == 0)
        rx->tcp_end = 0;
    conn->lingering = conn->may_meet_again = false;
    conn_changed(conn);
}

int conn_take_error(struct conn *conn)
{
    /* Once the error is gone, a reset looks like a FIN. */
    if (conn->phase == PHASE_ENGAGED && kernel_has_error(conn->fd))
        rx_inspect(conn);

    const int error = conn->error ? conn->error : kernel_get_int(conn->fd, SOL_SOCKET, SO_ERROR);

    conn->error = 0;
    conn_advance(conn);
    return error;
}

static bool link_was_needed(const struct conn *conn)
{
    return rx_needs_link(&conn->rx) || tx_needs_link(&conn->tx) ||
           (conn->tx.state == TX_CLOSED && !conn->link->delivered && !conn->rx.writer_closed);
}

/* A local peer that calls its meeting off at the last moment closes the link without a word. */
static enum reason explain_loss(const struct conn *conn)
{
    const struct link *link = conn->link;
    const bool never_spoke = !conn->tx.offered && conn->rx.tcp_end == NOWHERE;

    return link->local && link->failure == REASON_LINK_FAILED && never_spoke ? REASON_NO_PEER
                                                                             : link->failure;
}

static void survive_link(struct conn *conn)
{
    const enum reason reason = conn->link->failure;
    const bool trusted = conn->proof.trusted;

    /* What has not proved to be the peer has no say over the TCP connection. */
    if (reason == REASON_PROTOCOL && trusted) {
        conn_reset(conn, reason);
        return;
    }
    if (link_was_needed(conn)) {
        give_reason(conn, explain_loss(conn), "link lost");
        conn->may_meet_again |= !trusted && reason == REASON_LINK_FAILED && !conn->handing_back;
        conn->lingering = trusted && !conn->link->local && conn->rx.state == RX_CLOSED;
    }
    kill_link(conn, reason);
    rx_on_link_death(conn);
    if (!tx_on_link_death(conn))
        conn_reset(conn, REASON_LINK_FAILED);
    conn_changed(conn);
}

void conn_fail_link(struct conn *conn, enum reason reason)
{
    struct link *link = conn->link;

    if (!conn_has_live_link(conn))
        return;
    if (!link->failure)
        link->ops->fail(link, reason);
    if (reason == REASON_PROTOCOL)
        link->failure = reason;
    survive_link(conn);
}

void conn_begin_hand_back(struct conn *conn, enum reason reason)
{
    if (conn->handing_back)
        return;
    conn->handing_back = true;
    conn->rx.stop_wanted = true;
    conn->may_meet_again = false;
    if (conn_has_live_link(conn) && link_was_needed(conn))
        give_reason(conn, reason, "going back to TCP");
}

void conn_hand_back(struct conn *conn, enum reason reason)
{
    if (conn->phase != PHASE_ENGAGED) {
        meet_never(conn, reason);
        return;
    }
    conn_refresh(conn, LINK_IN);
    if (conn->handing_back)
        return;
    conn_begin_hand_back(conn, reason);
    notes_post(conn, NOTE_HAND_BACK, reason, 0, 0);
    /* Nothing has shifted, and a stranger's answer is not worth waiting for. */
    if (!conn->proof.trusted && conn->rx.proof_at == NOWHERE && !tx_is_held(&conn->tx))
        conn_fail_link(conn, reason);
    conn_advance(conn);
}

unsigned conn_unattended_wants(const struct conn *conn)
{
    const struct tx *tx = &conn->tx;
    unsigned wants = LINK_UNATTENDED;

    if (tx->state == TX_LINK &&
        (!tx_is_flushed(tx) || (conn->link->lent && (tx->shut || tx->closing))))
        wants |= LINK_OUT;
    if (tx->state == TX_CLOSED || (!rx_needs_link(&conn->rx) && !tx_needs_link(tx)))
        wants |= LINK_DELIVERY;
    if (conn->rx.state == RX_LINK && activity_is_idle(conn))
        wants |= LINK_IN;
    return wants;
}

bool conn_link_is_spent(const struct conn *conn)
{
    const struct rx *rx = &conn->rx;

    if (rx->fetching)
        return false;
    if (conn->link_dead)
        return true;
    if (rx_needs_link(rx) || tx_needs_link(&conn->tx) || !conn->link->delivered)
        return false;
    /* A remote writer that has closed needs the link until it knows that all has arrived. */
    return rx->state != RX_ORPHANED || rx->fin_seen;
}

bool conn_is_drained(const struct conn *conn)
{
    return !conn->link && rx_is_plain(&conn->rx) && tx_is_flushed(&conn->tx) && !conn->lingering &&
           (!conn->error || conn->closed);
}

static bool rx_is_steady(struct conn *conn)
{
    const struct rx *rx = &conn->rx;

    if (rx->state == RX_TCP)
        return !hidden_reads_are_seen(conn);
    return rx->state == RX_BACK || (rx->state == RX_LINK && !rx->ended && !rx->stop_wanted);
}

static bool tx_is_steady(struct conn *conn)
{
    const struct tx *tx = &conn->tx;

    if (tx->state == TX_TCP)
        return !tx->offered || !hidden_writes_are_seen(conn);
    return tx->state == TX_BACK || (tx->state == TX_LINK && tx->shut == tx->shut_posted);
}

static bool is_steady(struct conn *conn)
{
    return conn_has_live_link(conn) && !conn->handing_back && !conn->closed && !conn->error &&
           !vfork_is_under_way() && (conn->rx.state == RX_LINK || conn->tx.state == TX_LINK) &&
           rx_is_steady(conn) && tx_is_steady(conn) && tx_is_flushed(&conn->tx);
}

static void take_news(struct conn *conn)
{
    struct link *link = conn->link;

    if (link->has_notes)
        notes_take_all(conn);
    if (conn_has_live_link(conn) && link->failure)
        survive_link(conn);
    /* A remote writer may send only after NOTE_READY. */
    if (conn_has_live_link(conn) && !link->local && link->arrived > 0 &&
        conn->rx.tcp_end == NOWHERE)
        conn_fail_link(conn, REASON_PROTOCOL);
}

static bool service_has_work(const struct conn *conn, bool was_steady)
{
    if (!conn->link)
        return conn_is_drained(conn) || (conn->closed && tx_is_flushed(&conn->tx));
    return conn_link_is_spent(conn) || (was_steady && !conn->steady && conn->lease_until) ||
           (conn_unattended_wants(conn) & ~conn->service_wants);
}

void conn_advance(struct conn *conn)
{
    const bool was_steady = conn->steady;

    if (conn->phase != PHASE_ENGAGED)
        return;
    conn->steady = false;
    do {
        if (conn_has_live_link(conn))
            take_news(conn);
        rx_advance(conn);
        tx_advance(conn);
    } while (conn_has_live_link(conn) && (conn->link->has_notes || conn->link->failure));
    conn->steady = is_steady(conn);

    if (!conn->being_tended && service_has_work(conn, was_steady))
        service_wake(&conn->task);
}
