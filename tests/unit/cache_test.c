/* What the registration cache keeps, merges and drops. */
#include "base/clock.h"
#include "base/os/own_fd.h"
#include "tests/cache/pins.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#define LAPS 1000

/* Whether a lap through `size` bytes, in steps of `step`, ever needs no registration. */
static bool settles(struct pins *pins, char *base, size_t size, size_t step)
{
    for (int lap = 0; lap < LAPS; lap++) {
        const size_t before = pins->enrolled;

        for (size_t at = 0; at + step <= size; at += step)
            if (pins_use(pins, base + at, step) > MISS)
                return false;
        if (pins->enrolled == before)
            return true;
        usleep(2000);
    }
    return false;
}

static void a_buffer_used_again_is_not_registered_again(void)
{
    struct pins pins = PINS;
    char *const buffer = pins_map(BUFFER);
    int hits = 0;

    CU_ASSERT_FATAL(pins_warm(&pins, buffer + 1, BUFFER - 2));
    for (size_t i = 0; i < 1000; i++) {
        pins_fill(buffer, BUFFER);
        hits += pins_use(&pins, buffer + i, BUFFER - 2 * i) == HIT;
    }
    CU_ASSERT(hits > 990);
    CU_ASSERT(pins_finish(&pins));
    pins_unmap(buffer);
}

static void the_heap_and_the_stack_are_cached(void)
{
    struct pins pins = PINS;
    char stack[65536];
    char *const heap = sbrk((intptr_t)BUFFER);

    memset(stack, 1, sizeof stack);
    memset(heap, 1, BUFFER);
    CU_ASSERT(pins_warm(&pins, stack, sizeof stack));
    CU_ASSERT(pins_warm(&pins, heap, BUFFER));
    CU_ASSERT(pins_finish(&pins));
}

static void caches_and_kinds_of_access_are_apart(void)
{
    struct pins one = PINS;
    struct pins other = PINS;
    char *const buffer = pins_map(BUFFER);
    bool was_hit;

    CU_ASSERT_FATAL(pins_warm(&one, buffer, BUFFER));
    CU_ASSERT_EQUAL(pins_use(&other, buffer, BUFFER), MISS);
    CU_ASSERT_FATAL(pins_warm(&one, buffer, BUFFER));
    cache_give(cache_take(&one.cache, buffer, BUFFER, 1, &was_hit));
    CU_ASSERT(!was_hit);
    cache_clear(&one.cache);
    CU_ASSERT(one.bytes == 0 && other.bytes == BUFFER);
    CU_ASSERT(pins_finish(&other));
    pins_unmap(buffer);
}

static void a_ring_of_buffers_settles(void)
{
    struct pins pins = PINS;
    char *const ring = pins_map(8 * BUFFER + PAGE);

    CU_ASSERT(settles(&pins, ring + 8, 8 * BUFFER, BUFFER));
    CU_ASSERT_EQUAL(pins.bytes, 8 * (BUFFER + PAGE));
    CU_ASSERT(pins_finish(&pins));
    pins_unmap(ring);
}

static void pieces_of_one_buffer_merge(void)
{
    struct pins pins = PINS;
    const size_t size = (size_t)3 << 20;
    char *const buffer = pins_map(size);
    unsigned seed = 1;

    CU_ASSERT_FATAL(pins_warm(&pins, buffer, BUFFER));

    const size_t before = pins.enrolled;

    for (int i = 0; i < 3000; i++)
        CU_ASSERT(pins_use(&pins, buffer + (size_t)rand_r(&seed) % (size - BUFFER), BUFFER) <=
                  MISS);
    CU_ASSERT(pins.enrolled - before < 600);
    CU_ASSERT(pins.bytes < size + size / 2);
    CU_ASSERT(pins_finish(&pins));
    pins_unmap(buffer);
}

static void a_refused_merge_falls_back(void)
{
    struct pins pins = PINS;
    char *const buffer = pins_map(2 * BUFFER);

    pins.longest = BUFFER;
    CU_ASSERT_FATAL(pins_warm(&pins, buffer, BUFFER));
    errno = EDOM;
    CU_ASSERT_EQUAL(pins_use(&pins, buffer + BUFFER / 2, BUFFER), MISS);
    CU_ASSERT_EQUAL(pins_use(&pins, buffer, 2 * BUFFER), FAILED);
    CU_ASSERT_EQUAL(errno, ENOMEM);
    CU_ASSERT(pins_finish(&pins));
    pins_unmap(buffer);
}

static void errno_is_kept(void)
{
    struct pins pins = PINS;
    char *const buffer = pins_map(BUFFER);
    bool was_hit;

    for (int i = 0; i < 3; i++) {
        errno = EDOM;
        cache_give(cache_take(&pins.cache, buffer, BUFFER, 0, &was_hit));
        CU_ASSERT_EQUAL(errno, EDOM);
    }
    cache_clear(&pins.cache);
    CU_ASSERT_EQUAL(errno, EDOM);
    CU_ASSERT(pins_finish(&pins));
    pins_unmap(buffer);
}

static void expect_uncached(struct pins *pins, char *memory)
{
    const size_t before = pins->bytes;
    bool was_hit;

    pins_fill(memory, BUFFER);
    for (int i = 0; i < 3; i++) {
        struct cached *const entry = cache_take(&pins->cache, memory + 1, BUFFER - 2, 0, &was_hit);

        CU_ASSERT_FATAL(entry && !was_hit && pins_show(entry, memory + 1, BUFFER - 2));
        CU_ASSERT_EQUAL(pins->bytes, before + BUFFER - 2);
        cache_give(entry);
        CU_ASSERT_EQUAL(pins->bytes, before);
    }
}

/* A hole or a truncation takes the pages of all of these, and may come from another process. */
static void expect_files_uncached(struct pins *pins)
{
    const int file = memfd_create("buffer", 0);
    const int segment = shmget(IPC_PRIVATE, BUFFER, 0600);
    const int both = PROT_READ | PROT_WRITE;

    CU_ASSERT_FATAL(ftruncate(file, (off_t)BUFFER) == 0 && segment >= 0);

    char *const kinds[] = {mmap(NULL, BUFFER, both, MAP_SHARED, file, 0),
                           mmap(NULL, BUFFER, both, MAP_PRIVATE, file, 0),
                           mmap(NULL, BUFFER, both, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
                           shmat(segment, NULL, 0)};

    shmctl(segment, IPC_RMID, NULL);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        expect_uncached(pins, kinds[i]);
        munmap(kinds[i], BUFFER);
    }
    close(file);
}

static void other_memory_is_registered_for_each_call(void)
{
    struct pins pins = PINS;
    char *const buffer = pins_map(BUFFER);
    char *const split = pins_map(BUFFER);

    expect_files_uncached(&pins);
    CU_ASSERT(own_fd_next(0) < 0);
    CU_ASSERT_FATAL(pins_warm(&pins, buffer, BUFFER));
    expect_files_uncached(&pins);
    madvise(split, PAGE, MADV_DONTDUMP);
    expect_uncached(&pins, split);
    CU_ASSERT(pins_finish(&pins));
    pins_unmap(buffer);
    pins_unmap(split);
}

static void an_entry_in_use_outlives_every_drop(void)
{
    struct pins pins = PINS;
    char *const buffer = pins_map(BUFFER);
    bool was_hit;

    CU_ASSERT_FATAL(pins_warm(&pins, buffer, BUFFER));

    struct cached *const entry = cache_take(&pins.cache, buffer, BUFFER, 0, &was_hit);

    CU_ASSERT_EQUAL(cache_evict(SIZE_MAX), 0);
    CU_ASSERT(cache_trim(&pins.cache, clock_now() + SECOND));
    cache_clear(&pins.cache);
    CU_ASSERT(pins.bytes == BUFFER && pins_show(entry, buffer, BUFFER));
    cache_give(entry);
    CU_ASSERT_EQUAL(pins.bytes, 0);
    CU_ASSERT(pins_finish(&pins));
    pins_unmap(buffer);
}

static void the_least_recently_used_go_first(void)
{
    struct pins pins[] = {PINS, PINS, PINS};
    char *const buffer = pins_map(BUFFER);

    for (size_t i = 0; i < 4; i++)
        CU_ASSERT_FATAL(pins_warm(&pins[i % 3], buffer, BUFFER));
    CU_ASSERT_EQUAL(cache_evict(1), BUFFER);
    CU_ASSERT(pins[0].bytes == BUFFER && pins[1].bytes == 0 && pins[2].bytes == BUFFER);
    CU_ASSERT_EQUAL(cache_evict(SIZE_MAX), 2 * BUFFER);
    CU_ASSERT(pins_finish(&pins[0]));
    pins_unmap(buffer);
}

static void idle_entries_are_trimmed(void)
{
    struct pins pins = PINS;
    char *const buffer = pins_map(2 * BUFFER);

    CU_ASSERT_FATAL(settles(&pins, buffer, 2 * BUFFER, BUFFER));

    const uint64_t between = clock_now();

    CU_ASSERT_FATAL(pins_warm(&pins, buffer, BUFFER));
    CU_ASSERT(cache_trim(&pins.cache, between));
    CU_ASSERT_EQUAL(pins.bytes, BUFFER);
    CU_ASSERT(!cache_trim(&pins.cache, clock_now() + 1));
    CU_ASSERT_EQUAL(pins.bytes, 0);
    CU_ASSERT(pins_finish(&pins));
    pins_unmap(buffer);
}

static void entries_are_limited(void)
{
    struct pins pins = PINS;
    char *const buffer = pins_map(400 * PAGE);

    CU_ASSERT_FATAL(pins_warm(&pins, buffer, PAGE));
    for (size_t i = 0; i < 3 * (size_t)400; i++)
        CU_ASSERT(pins_use(&pins, buffer + i % 400 * PAGE, PAGE) <= MISS);
    CU_ASSERT(pins.bytes > 0 && pins.bytes <= 256 * PAGE);
    CU_ASSERT(pins_finish(&pins));
    pins_unmap(buffer);
}

UNIT_MAIN(TEST(a_buffer_used_again_is_not_registered_again),
          TEST(the_heap_and_the_stack_are_cached), TEST(caches_and_kinds_of_access_are_apart),
          TEST(a_ring_of_buffers_settles), TEST(pieces_of_one_buffer_merge),
          TEST(a_refused_merge_falls_back), TEST(errno_is_kept),
          TEST(other_memory_is_registered_for_each_call), TEST(an_entry_in_use_outlives_every_drop),
          TEST(the_least_recently_used_go_first), TEST(idle_entries_are_trimmed),
          TEST(entries_are_limited))
