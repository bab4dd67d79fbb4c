/*
 * Large copies into a ring. Where the two ends' cores share no cache, handing over dirty lines is
 * several times slower than going through memory; where they do, it is faster. The scheduler may
 * move an end at any time, so a writer times both ways now and then, and keeps to the faster.
 * It times whole stretches of the stream, since what is quick to write may be slow to read.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The least for which going through memory can pay. */
#define SHM_BULK_MIN ((size_t)8192)

/* All zeroes is a writer that has yet to measure. */
struct shm_bulk {
    uint64_t done;    /* bytes of this stage */
    uint64_t began;   /* when this stage did */
    uint64_t cost[2]; /* in nanoseconds for each SHM_BULK_MIN bytes, by `bypasses_cache` */
    uint8_t stage;
    bool bypasses_cache;
};

/* Counts a copy, and may change `bypasses_cache` for the next. `clock` is seldom called. */
void shm_bulk_count(struct shm_bulk *bulk, size_t length, uint64_t (*clock)(void));

/* memcpy() of at least SHM_BULK_MIN bytes. Later stores are not seen before these. */
void shm_bulk_copy(struct shm_bulk *bulk, char *to, const char *from, size_t length);
