#include "stream/activity.h"

#include "base/clock.h"
#include "base/sys.h"
#include "stream/engine.h"
#include "stream/io.h"
#include "stream/readiness.h"
#include "stream/rx.h"

/* Samples grow rarer as a spell goes on, since each takes a core from a thread that may spin. */
#define SHORTEST_INTERVAL (40 * MILLISECOND)
#define LONGEST_INTERVAL (320 * MILLISECOND)
#define SAMPLES_PER_SPELL 8

#define LOOKS_PER_CLOCK 256
#define INSPECTION_INTERVAL (10 * MILLISECOND)

void activity_sample(struct conn *conn)
{
    struct activity *activity = &conn->activity;
    const struct link *link = conn->link;

    if (!link || (link->sent == activity->sent && link->arrived == activity->arrived))
        return;

    const uint64_t now = clock_now();

    if (link->sent != activity->sent)
        activity->sent_at = now;
    if (link->arrived != activity->arrived)
        activity->arrived_at = now;
    activity->sent = link->sent;
    activity->arrived = link->arrived;
    if (!activity_is_idle(conn))
        return;
    activity->busy_since = now;
    conn->short_way_limit = min_size(link->lend_threshold, MOST_BYTES);
    service_wake_at(&conn->task, now + SHORTEST_INTERVAL);
}

void activity_check(struct conn *conn, uint64_t now)
{
    struct activity *activity = &conn->activity;

    conn_refresh(conn, LINK_IN);
    activity_sample(conn);
    if (activity_is_idle(conn))
        return;

    const uint64_t last = clock_later(activity->sent_at, activity->arrived_at);
    const uint64_t share = (last - activity->busy_since) / SAMPLES_PER_SPELL;

    if (now < last + SHORTEST_INTERVAL) {
        service_wake_at(&conn->task, last + clock_later(SHORTEST_INTERVAL,
                                                        clock_earlier(share, LONGEST_INTERVAL)));
        return;
    }
    activity->busy_since = 0;
    conn->short_way_limit = 0;
}

void activity_note_empty_look(struct conn *conn)
{
    struct activity *activity = &conn->activity;

    if (LIKELY(++activity->empty_looks % LOOKS_PER_CLOCK != 0) || !conn_has_live_link(conn))
        return;
    activity_sample(conn);

    const uint64_t now = clock_now();
    const uint64_t last = clock_later(activity->sent_at, activity->arrived_at);

    if (now < clock_later(last, activity->inspected_at) + INSPECTION_INTERVAL)
        return;
    activity->inspected_at = now;
    if (sys_events_now(conn_doorbell(conn), POLLIN))
        conn_drain(conn);
    rx_inspect(conn);
    conn_advance(conn);
}
