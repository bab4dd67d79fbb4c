/* Monotonic time in nanoseconds. */
#pragma once

#include "base/libc.h"

#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

static inline uint64_t clock_now(void)
{
    struct timespec now;

    libc.clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* Cheaper than clock_now(), and within a factor of a few of nanoseconds. For short gaps only. */
static inline uint64_t clock_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc() / 2;
#else
    return clock_now();
#endif
}

static inline uint64_t clock_earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* NEVER stays so. */
static inline uint64_t clock_postpone(uint64_t deadline, uint64_t span)
{
    return deadline > NEVER - span ? NEVER : deadline + span;
}

static inline uint64_t clock_later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* The time that is left until `deadline`; zero if it has passed. */
static inline struct timespec clock_left(uint64_t deadline)
{
    const uint64_t now = clock_now();
    const uint64_t left = deadline > now ? deadline - now : 0;

    return (struct timespec){.tv_sec = (time_t)(left / SECOND), .tv_nsec = (long)(left % SECOND)};
}
