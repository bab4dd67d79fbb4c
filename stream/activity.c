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

/* Falling idle and waking cost the service two turns, so a link with shorter pauses is sampled. */
#define SHORTEST_PAUSE SECOND

/* The slowest samples of all links fall together, and share one wake-up. */
static uint64_t next_sample(const struct activity *activity, uint64_t now)
{
    const uint64_t share = (activity_last(activity) - activity->busy_since) / SAMPLES_PER_SPELL;

    if (activity->is_sparse || share >= LONGEST_INTERVAL)
        return (now / LONGEST_INTERVAL + 1) * LONGEST_INTERVAL;
    return activity_last(activity) + clock_later(SHORTEST_INTERVAL, share);
}

#define LOOKS_PER_CLOCK 256
#define INSPECTION_INTERVAL (10 * MILLISECOND)

void activity_sample(struct conn *conn)
{
    struct activity *activity = &conn->activity;
    const struct link *link = conn->link;

    if (!link || (link->sent == activity->sent && link->arrived == activity->arrived))
        return;

    const uint64_t now = clock_now();
    const uint64_t pause = now - activity_last(activity);

    if (link->sent != activity->sent)
        activity->sent_at = now;
    if (link->arrived != activity->arrived)
        activity->arrived_at = now;
    activity->sent = link->sent;
    activity->arrived = link->arrived;
    if (!activity_is_idle(conn))
        return;
    activity->busy_since = now;
    activity->is_sparse = pause < SHORTEST_PAUSE;
    conn->short_way_limit = min_size(link->lend_threshold, MOST_BYTES);
    service_wake_at(&conn->task, next_sample(activity, now));
}

void activity_check(struct conn *conn, uint64_t now)
{
    struct activity *activity = &conn->activity;

    conn_refresh(conn, LINK_IN);
    activity_sample(conn);
    if (activity_is_idle(conn))
        return;
    if (now <
        activity_last(activity) + (activity->is_sparse ? SHORTEST_PAUSE : SHORTEST_INTERVAL)) {
        service_wake_at(&conn->task, next_sample(activity, now));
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

    if (now < clock_later(activity_last(activity), activity->inspected_at) + INSPECTION_INTERVAL)
        return;
    activity->inspected_at = now;
    if (sys_events_now(conn_doorbell(conn), POLLIN))
        conn_drain(conn);
    rx_inspect(conn);
    conn_advance(conn);
}
