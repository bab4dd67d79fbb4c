/*
 * Large copies into a ring. Where the two ends' cores share no cache, handing over dirty lines is
 * several times slower than going through memory; where they do, it is faster. The scheduler may
 * move an end at any time, so a writer times both ways now and then, and keeps to the faster.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The least for which going through memory can pay. */
#define SHM_BULK_MIN ((size_t)8192)

/* All zeroes is a writer that has yet to measure. */
struct shm_bulk {
    uint32_t copies;
    uint32_t cost[2]; /* in nanoseconds for each SHM_BULK_MIN bytes, by `bypasses_cache` */
    bool bypasses_cache;
};

/* memcpy() of at least SHM_BULK_MIN bytes. Later stores are not seen before these. */
void shm_bulk_copy(struct shm_bulk *bulk, char *to, const char *from, size_t length);
