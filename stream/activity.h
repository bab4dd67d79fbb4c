/*
 * When a link last carried payload. Reads and writes have no time for the clock, so the service
 * samples a busy link. An idle one sets no timer: the next byte to come wakes the service, and the
 * next to go takes the long way.
 */
#pragma once

#include "base/clock.h"
#include "stream/conn.h"

/* Notes the time, if the link's offsets have moved. */
void activity_sample(struct conn *conn);

/* The same on the service thread, which also finds out here that the link has fallen idle. */
void activity_check(struct conn *conn, uint64_t now);

/*
 * After a call that found nothing and will not sleep. A real-time thread that only polls may keep
 * the service off its core, so on a quiet link it looks for the peer's end itself, now and then.
 */
void activity_note_empty_look(struct conn *conn);

/* In either direction. */
static inline uint64_t activity_last(const struct activity *activity)
{
    return clock_later(activity->sent_at, activity->arrived_at);
}

static inline bool activity_is_idle(const struct conn *conn)
{
    return conn->activity.busy_since == 0;
}
