/*
 * Finds hidden writes, which put bytes on TCP while the channel has the direction. They have a
 * known place, after the channel's, only if no write of the library's may have followed them. So a
 * write first asks the kernel, unless the last one was too recent to leave time for a system call.
 * A long run of writes with short gaps could not afford that, and goes unchecked after its start.
 */
#pragma once

#include "socket/shifted/spell.h"

/* Before each write to the channel or the backlog. False if audit_write() must come first. */
static inline bool audit_lets_pass(struct audit *audit)
{
    const uint64_t now = clock_ticks();
    const uint64_t gap = now - audit->last_write;

    if (UNLIKELY(gap >= audit->least_gap))
        return false;
    audit->last_write = now;
    audit->gaps |= gap;
    return true;
}

/* It may change the sink. */
void audit_write(struct socket *sock);

/* The time of a long copy or of a wait is no gap. */
static inline void audit_end_write(struct spell *spell)
{
    if (spell->audit.last_write != 0)
        spell->audit.last_write = clock_ticks();
}

/* Before a sleep, and now and then: makes the unchecked writes sure, while that can be done. */
void audit_catch_up(struct socket *sock);

/* On the service thread: ends the guard of a burst that the peer's card has had for a while. */
void audit_review_guard(struct socket *sock, uint64_t now);
