#include "shm/bulk.h"

#include "base/clock.h"
#include "base/copy.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>

/* The last few copies of each cycle are trials, so a short connection makes none. */
#define CYCLE 256
#define TRIALS 4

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

static void copy(bool bypass, char *to, const char *from, size_t length)
{
    if (bypass)
        copy_past_cache(to, from, length);
    else
        copy_payload(to, from, length);
}

/* The best of a way's trials counts, since an interrupt can only make one slower. */
static void run_trial(struct shm_bulk *bulk, unsigned trial, char *to, const char *from,
                      size_t length)
{
    const bool bypass = trial % 2;
    const uint64_t start = clock_now();

    copy(bypass, to, from, length);

    const uint32_t cost = (uint32_t)min_size((clock_now() - start) * SHM_BULK_MIN / length, SECOND);

    if (trial < 2 || cost < bulk->cost[bypass])
        bulk->cost[bypass] = cost;
    bulk->bypasses_cache = bulk->cost[true] < bulk->cost[false];
}

void shm_bulk_copy(struct shm_bulk *bulk, char *to, const char *from, size_t length)
{
    const unsigned place = bulk->copies++ % CYCLE;

    if (place < CYCLE - TRIALS)
        copy(bulk->bypasses_cache, to, from, length);
    else
        run_trial(bulk, place - (CYCLE - TRIALS), to, from, length);
}

#else

void shm_bulk_copy(struct shm_bulk *bulk, char *to, const char *from, size_t length)
{
    (void)bulk;
    copy_payload(to, from, length);
}

#endif
