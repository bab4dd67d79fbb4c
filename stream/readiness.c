#include "stream/readiness.h"

#include "base/sys.h"
#include "stream/activity.h"
#include "stream/engine.h"
#include "stream/kernel.h"
#include "stream/proof.h"
#include "stream/rx.h"
#include "stream/rx_take.h"
#include "stream/stall.h"
#include "stream/tx.h"

static unsigned wants_of(unsigned interest)
{
    return (interest & POLL_READABLE ? LINK_IN : 0) | (interest & POLL_WRITABLE ? LINK_OUT : 0);
}

static bool link_is_readable(const struct link *link)
{
    return link->arrived > link->consumed || link->advertised > 0;
}

static bool has_bytes(const struct conn *conn, unsigned kernel)
{
    const struct rx *rx = &conn->rx;

    if (rx->fetching || rx->state == RX_CLOSED)
        return false;
    if (rx_before_shift(rx))
        return rx->tcp_read != rx->proof_at && (kernel & POLLIN);
    if (spill_length(&rx->leftover) > 0)
        return true;
    if (rx->state == RX_LINK)
        return link_is_readable(conn->link);
    return rx->state == RX_BACK && rx->skip == 0 && (kernel & POLLIN);
}

/* Programs take this to mean that no read will ever block again, so every byte must be here. */
static bool input_has_ended(const struct conn *conn, unsigned kernel)
{
    const struct rx *rx = &conn->rx;

    if (rx->shut)
        return true;
    if (rx->state == RX_BACK || rx->tcp_end == NOWHERE) {
        if (kernel & POLLRDHUP)
            return true;
    } else if (rx->state == RX_ORPHANED && rx->fin_seen) {
        return true;
    }
    return rx->ended && !rx->fetching &&
           (!rx_before_shift(rx) || rx->tcp_read + kernel_unread(conn->fd) >= rx->tcp_end);
}

static bool has_room(const struct conn *conn, unsigned kernel)
{
    const struct tx *tx = &conn->tx;

    if (tx->shut)
        return true;
    if (tx_is_held(tx))
        return tx->backlog.tail < tx->hold_end;
    if (tx_is_barred(tx))
        return false;
    return tx->state == TX_LINK ? conn->link->writable : kernel & POLLOUT;
}

static unsigned ask_kernel(struct conn *conn)
{
    const struct rx *rx = &conn->rx;

    if (rx->tcp_read == rx->proof_at || rx->skip > 0 || rx->state == RX_ORPHANED) {
        rx_inspect(conn);
        conn_advance(conn);
    }
    if (rx_before_shift(rx) || rx->state == RX_BACK || conn->tx.state == TX_TCP ||
        conn->tx.state >= TX_CLOSED)
        return sys_events_now(conn->fd, POLLIN | POLLOUT | POLLRDHUP | POLLPRI);
    return 0;
}

static unsigned mixed_events(struct conn *conn)
{
    unsigned kernel = ask_kernel(conn);

    /* A reset ends both directions at once, also if the service has not yet seen it. */
    if ((kernel & POLLERR) && conn->rx.state < RX_BACK) {
        rx_inspect(conn);
        kernel = ask_kernel(conn);
    }

    unsigned events = kernel & (POLLERR | POLLPRI);

    if (input_has_ended(conn, kernel))
        events |= POLL_READABLE | POLLRDHUP | (conn->tx.shut ? POLLHUP : kernel & POLLHUP);
    if (has_bytes(conn, kernel))
        events |= POLL_READABLE;
    if (has_room(conn, kernel))
        events |= POLL_WRITABLE;
    return conn->error ? events | POLLERR : events;
}

unsigned conn_events(struct conn *conn, unsigned interest)
{
    struct tx *tx = &conn->tx;
    unsigned events;

    conn_refresh(conn, wants_of(interest));
    conn->neglect.was_awaited |= (interest & POLL_READABLE) != 0;
    if (conn->steady && rx_reads_link(&conn->rx) && tx_writes_link(tx) && !conn->rx.shut)
        events = (link_is_readable(conn->link) ? POLL_READABLE : 0) |
                 (conn->link->writable ? POLL_WRITABLE : 0);
    else
        events = mixed_events(conn);

    if (interest & POLL_WRITABLE) {
        conn->out_edges += tx->blocked && (events & POLLOUT);
        if (events & POLLOUT)
            tx->blocked = false;
        else
            conn_note_full(conn);
    }
    return events & (interest | POLLERR | POLLHUP);
}

void conn_note_full(struct conn *conn)
{
    if (conn->phase != PHASE_ENGAGED || conn->tx.blocked)
        return;
    conn->tx.blocked = true;
    conn_wake(conn);
}

void conn_arm(struct conn *conn, unsigned interest)
{
    struct link *link = conn->link;
    unsigned wants = wants_of(interest);

    if (!conn_has_live_link(conn))
        return;
    if (conn->doorbell_rang)
        conn_drain(conn);
    if (conn->tx.state != TX_LINK || (link->writable && !conn->tx.blocked))
        wants &= ~(unsigned)LINK_OUT;
    if (wants & LINK_OUT)
        stall_watch(conn);
    conn_flush(conn);
    activity_sample(conn);
    conn->attended = true;
    link->ops->arm(link, wants);
}

void conn_drain(struct conn *conn)
{
    if (!conn_has_live_link(conn))
        return;
    /*
     * Whoever else had armed the link, the service included, must look and arm again. This comes
     * first, so that an epoll set finds either the doorbell rung or its item hot.
     */
    conn_wake(conn);
    conn->doorbell_rang = false;
    if (conn->link->ops->drain(conn->link) && conn->lease_until == 0)
        service_wake(&conn->task);
}
