#include "stream/neglect.h"

#include "base/clock.h"
#include "stream/engine.h"
#include "stream/hidden.h"
#include "stream/rx_take.h"
#include "stream/tx.h"

/* A read that comes later than this was not woken by its bytes. */
#define PROMPT (40 * MILLISECOND)

/* Nothing announces a read, so a delay is known only up to the last check before it. */
#define CHECKS_PER_LIMIT 8

static uint64_t bytes_received(const struct conn *conn)
{
    uint64_t bytes = 0;

    for (int path = 0; path < PATH_COUNT; path++)
        bytes += conn->record->received[path];
    return bytes;
}

static size_t unread_on_link(const struct conn *conn)
{
    const struct link *link = conn->link;

    return conn->rx.state == RX_LINK ? link->arrived - link->consumed + link->advertised : 0;
}

/* An engaged socket is out of the kernel's epoll sets, which then miss even its TCP bytes. */
static bool kernel_would_wake_more(struct conn *conn)
{
    const struct memberships sets = conn_memberships(conn);

    return unread_on_link(conn) > 0 || sets.in_mute_set ||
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

/* A hidden wait may have a timeout, so delays add up while each ends with no wait that is seen. */
static void end_spell(struct conn *conn, uint64_t received)
{
    struct neglect *neglect = &conn->neglect;
    const bool came_late = neglect->overdue > 0 && received - neglect->received >= neglect->overdue;

    if (came_late && !neglect->was_awaited && !hidden_reads_block(conn))
        *neglect = (struct neglect){.earlier = neglect->earlier + neglect->until - neglect->since};
    else
        *neglect = (struct neglect){0};
    neglect->received = received;
}

void neglect_check(struct conn *conn, uint64_t now)
{
    struct neglect *neglect = &conn->neglect;
    const uint64_t limit = settings.stall_timeout_ms * MILLISECOND;
    const uint64_t received = bytes_received(conn);

    if (neglect->received != received)
        end_spell(conn, received);
    if (conn->closed || !kernel_would_wake_more(conn)) {
        neglect->since = neglect->overdue = 0;
        return;
    }
    if (neglect->since == 0)
        neglect->since = now;
    neglect->until = now;
    if (now - neglect->since >= PROMPT)
        neglect->overdue = unread_on_link(conn);
    if (now - neglect->since + neglect->earlier < limit)
        service_wake_at(&conn->task, clock_earlier(neglect->since + limit - neglect->earlier,
                                                   now + limit / CHECKS_PER_LIMIT));
    else
        give_to_kernel(conn);
}
