/*
 * The safety net behind evidence.h: bytes that no call comes for go back to TCP, where a wait or a
 * read past libc will find them. A healthy program that pauses trips it too, and shifts again.
 */
#pragma once

#include "socket/shifted/spell.h"

/* A healthy program that serves its connections in turn needs longer, the more it has. */
static inline uint64_t neglect_limit_for(uint64_t milliseconds)
{
    return clock_later(200, milliseconds) * MILLISECOND + spell_count * 200 * MICROSECOND;
}

static inline uint64_t neglect_limit(void)
{
    return neglect_limit_for(settings.stall_timeout_ms);
}

/* On the service thread, whenever something may have come for the program. */
void neglect_check(struct socket *sock, uint64_t now);
