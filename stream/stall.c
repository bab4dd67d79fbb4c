#include "stream/stall.h"

#include "base/clock.h"
#include "stream/engine.h"

#define MUTUAL_STALL (500 * MILLISECOND)

static void restart_stall_clock(struct conn *conn, uint64_t now)
{
    conn->stall_since = now;
    conn->stall_released = conn->link->released;
    conn->stall_consumed = conn->link->consumed;
}

static uint64_t stall_limit(const struct conn *conn, bool mutual)
{
    const uint64_t limit = settings.stall_timeout_ms * MILLISECOND;

    return conn->stall_since + (mutual ? clock_earlier(limit, MUTUAL_STALL) : limit);
}

void stall_watch(struct conn *conn)
{
    if (conn->stall_since || conn->tx.state != TX_LINK)
        return;
    restart_stall_clock(conn, clock_now());
    service_wake_at(&conn->task, stall_limit(conn, true));
}

void stall_watch_refusal(struct conn *conn, bool is_non_blocking)
{
    if (is_non_blocking && conn->tx.state == TX_LINK)
        conn->tx.refused_at = conn->link->sent;
    stall_watch(conn);
}

/* Whether neither a write nor a wait has seen the room since a write was refused. */
static bool room_is_unclaimed(const struct conn *conn)
{
    return conn->tx.blocked && conn->tx.refused_at == conn->link->sent && !conn->tx.shut;
}

void stall_check(struct conn *conn, uint64_t now)
{
    const struct link *link = conn->link;

    if (!conn->stall_since || conn->handing_back)
        return;
    if (now >= stall_limit(conn, true))
        conn_refresh(conn, LINK_IN | LINK_OUT | LINK_DELIVERY);
    if (conn->tx.state != TX_LINK || (link->writable && !room_is_unclaimed(conn))) {
        conn->stall_since = 0;
        return;
    }
    if (link->released != conn->stall_released || link->lent || conn->rx.fetching)
        restart_stall_clock(conn, now);

    const bool mutual = !link->writable && link->consumed == conn->stall_consumed &&
                        link->arrived - link->consumed >= link->receive_window / 2;

    conn->stall_consumed = now >= stall_limit(conn, true) ? link->consumed : conn->stall_consumed;
    if (now >= stall_limit(conn, mutual))
        conn_hand_back(conn, link->writable ? REASON_HIDDEN_IO : REASON_STALL);
    else
        service_wake_at(&conn->task, clock_earlier(stall_limit(conn, false), now + MUTUAL_STALL));
}
