/*
 * When a channel last carried payload. Reads have no time for the clock, so the service samples a
 * busy channel. An idle one sets no timer: the next byte to come wakes the service, and the next to
 * go is audited in full.
 */
#pragma once

#include "socket/shifted/spell.h"

/* Notes the time, if the channel's offsets have moved. */
void activity_sample(struct socket *sock);

/* A thread is about to sleep on the channel. */
void activity_note_sleep(struct socket *sock);

/* A write is about to go. */
void activity_resume(struct socket *sock);

/* On the service thread, which also finds out here that the channel has fallen idle. */
void activity_check(struct socket *sock, uint64_t now);

/* In either direction. */
static inline uint64_t activity_last(const struct socket *sock)
{
    return clock_later(sock->history.sent_at, sock->history.arrived_at);
}

static inline bool activity_is_idle(const struct spell *spell)
{
    return spell->activity.busy_since == 0;
}
