#include "stream/close.h"

#include "base/clock.h"
#include "base/own_fd.h"
#include "base/real.h"
#include "stream/engine.h"
#include "stream/escape.h"
#include "stream/kernel.h"
#include "stream/report.h"
#include "stream/rx.h"
#include "stream/share.h"
#include "stream/tend.h"
#include "stream/tx.h"

void conn_move(struct conn *conn, int fd)
{
    const bool watched = conn->phase == PHASE_ENGAGED;

    if (watched && conn->fd >= 0)
        service_unwatch(conn->fd);
    conn->fd = conn->record->fd = fd;
    if (watched && fd >= 0)
        tend_watch_socket(conn);
    conn_wake(conn);
}

bool conn_needs_socket(const struct conn *conn)
{
    return conn->phase == PHASE_ENGAGED && (!tx_is_flushed(&conn->tx) || conn->lingering ||
                                            (conn->link && !conn_link_is_spent(conn)));
}

void conn_let_go(struct conn *conn)
{
    const int fd = conn->fd;
    union endpoint peer;

    if (report_is_wanted() && !conn->connected && !conn->share && conn->phase != PHASE_UNCONNECTED)
        conn->must_report = kernel_peer_address(fd, &peer);
    report_connection(conn);
    if (fd < 0)
        return;
    if (conn->phase == PHASE_ENGAGED)
        tx_update_guard(conn);
    if (conn->aborted)
        kernel_set_linger(fd, (struct linger){.l_onoff = 1});
    /* At exit the descriptor stays open, and stdio or another thread may still use it. */
    if (conn->descriptors > 0)
        return;
    conn_move(conn, -1);
    if (!conn->fd_is_own)
        return;
    /* The program has done its lingering, and the service thread must not. */
    if (kernel_get_linger(fd).l_linger > 0)
        kernel_set_linger(fd, (struct linger){0});
    own_fd_close(fd);
    conn->fd_is_own = false;
}

static void close_both_directions(struct conn *conn)
{
    const struct rx *rx = &conn->rx;

    conn_refresh(conn, LINK_IN);
    /* Bytes that reach a closed socket reset it, and destroy what it has not yet sent. */
    conn->lingering =
        rx->proof_at != NOWHERE || rx->skip > 0 || (rx->state == RX_ORPHANED && !rx->writer_closed);
    conn->aborted = rx_close(conn);
    conn->lingering &= !conn->aborted;
    conn->tx.closing = true;
    conn->may_meet_again = false;
    if (conn->aborted && conn->tx.state == TX_BACK)
        tx_abandon(conn);
    conn_advance(conn);
}

void conn_close(struct conn *conn)
{
    if (conn->closed)
        return;
    conn->closed = true;
    conn->steady = false;

    const bool others_may_hold = share_leave(conn);

    if (conn->phase == PHASE_ENGAGED && others_may_hold)
        conn_hand_back(conn, REASON_FORK);
    else if (conn->phase == PHASE_ENGAGED)
        close_both_directions(conn);
    if (!conn_needs_socket(conn))
        conn_let_go(conn);
    if (conn->served)
        service_wake(&conn->task);
}

static bool keep_socket(struct conn *conn)
{
    const int copy = own_fd_copy(conn->fd);

    if (copy < 0)
        return false;
    conn_move(conn, copy);
    conn->fd_is_own = true;
    return true;
}

static bool has_let_go(const struct conn *conn)
{
    return conn->fd < 0;
}

/* The service thread finishes the close, so that the program need not wait for the peer. */
static void close_in_background(struct conn *conn)
{
    const struct linger linger = conn->tx.guarded ? conn->tx.linger : kernel_get_linger(conn->fd);

    if (!keep_socket(conn))
        conn_finish_close(conn, escape_deadline());
    else if (linger.l_onoff && linger.l_linger > 0)
        conn_await(conn, has_let_go, clock_now() + (uint64_t)linger.l_linger * SECOND);
}

void conn_lose_last_descriptor(struct conn *conn)
{
    const uint64_t generation = conn->generation;

    conn_tell(conn, CHANGE_CLOSED, -1);
    /* As in the kernel, a call in progress keeps the socket open. */
    if (conn->calls > 0 && !conn->closed && keep_socket(conn))
        return;
    conn_close(conn);
    if (conn->fd >= 0)
        close_in_background(conn);
    if (conn->generation == generation)
        conn_free_if_done(conn);
}

void conn_end_call(struct conn *conn)
{
    if (LIKELY(--conn->calls > 0 || conn->descriptors > 0))
        return;
    conn_close(conn);
    conn_free_if_done(conn);
}
