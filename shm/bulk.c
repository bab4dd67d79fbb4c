#include "shm/bulk.h"

#include "base/clock.h"
#include "base/copy.h"

#include <string.h>

/* Longer than a ring, so that the reader's pace shows, and the other way's lines are gone. */
#define TRIAL_BYTES ((uint64_t)2 << 20)
#define KEEPING_BYTES (64 * TRIAL_BYTES)

enum stage {
    WARMING_UP,
    TIMING_FIRST,
    CHANGING_OVER,
    TIMING_SECOND,
    KEEPING,
};

/* A stream that the program paces is as fast either way, and is then better read from the cache. */
static bool bypassing_pays(const struct shm_bulk *bulk)
{
    return bulk->cost[true] + bulk->cost[true] / 4 < bulk->cost[false];
}

static void end_stage(struct shm_bulk *bulk, uint64_t now)
{
    if (bulk->stage == TIMING_FIRST || bulk->stage == TIMING_SECOND) {
        bulk->cost[bulk->bypasses_cache] = (now - bulk->began) / (bulk->done / SHM_BULK_MIN);
        bulk->bypasses_cache =
            bulk->stage == TIMING_FIRST ? !bulk->bypasses_cache : bypassing_pays(bulk);
    }
    bulk->stage = (uint8_t)(bulk->stage == KEEPING ? TIMING_FIRST : bulk->stage + 1);
    bulk->began = now;
    bulk->done = 0;
}

void shm_bulk_count(struct shm_bulk *bulk, size_t length, uint64_t (*clock)(void))
{
    bulk->done += length;
    if (bulk->done >= (bulk->stage == KEEPING ? KEEPING_BYTES : TRIAL_BYTES))
        end_stage(bulk, clock());
}

#ifdef __SSE2__
#include <emmintrin.h>

static void copy_past_cache(char *to, const char *from, size_t length)
{
    const size_t lead = -(uintptr_t)to % CACHE_LINE;
    size_t done = lead;

    memcpy(to, from, lead);
    for (; length - done >= CACHE_LINE; done += CACHE_LINE) {
        const __m128i *const source = (const void *)(from + done);
        __m128i *const line = (void *)(to + done);

#pragma GCC unroll 4
        for (size_t i = 0; i < CACHE_LINE / sizeof *line; i++)
            _mm_stream_si128(line + i, _mm_loadu_si128(source + i));
    }
    memcpy(to + done, from + done, length - done);
    _mm_sfence();
}

void shm_bulk_copy(struct shm_bulk *bulk, char *to, const char *from, size_t length)
{
    if (bulk->bypasses_cache)
        copy_past_cache(to, from, length);
    else
        copy_payload(to, from, length);
    shm_bulk_count(bulk, length, clock_now);
}

#else

void shm_bulk_copy(struct shm_bulk *bulk, char *to, const char *from, size_t length)
{
    (void)bulk;
    copy_payload(to, from, length);
}

#endif
