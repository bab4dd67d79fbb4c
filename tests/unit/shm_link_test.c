/* The shared-memory link against the contract in link/link.h, and against a bad peer. */
#include "shm/bulk.h"
#include "tests/shm/pair.h"
#include "tests/unit/unit.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define WINDOW ((size_t)65536)
#define EVERYTHING (LINK_IN | LINK_OUT | LINK_DELIVERY)

static size_t take(struct link *link, size_t length)
{
    link->ops->progress(link, LINK_IN);
    return pattern_receive(link, length, LINK_CONSUME);
}

static bool has_rung(struct link *link)
{
    const bool readable = is_readable(link->fd, 0);

    CU_ASSERT_EQUAL(link->ops->drain(link), readable);
    return readable;
}

static size_t random_length(unsigned *seed, size_t window)
{
    const size_t limits[] = {8, 2 * SHM_RECENT_SIZE, 2000, 2 * window};
    const size_t limit = limits[(size_t)rand_r(seed) % COUNT_OF(limits)];

    return 1 + (size_t)rand_r(seed) % limit;
}

static void random_step(struct link *link, const struct link *peer, size_t window, unsigned *seed)
{
    const size_t length = random_length(seed, window);
    const size_t space = window - (size_t)(link->sent - peer->consumed);
    const size_t unread = (size_t)(peer->sent - link->consumed);
    const enum link_take how = rand_r(seed) % 4 ? LINK_CONSUME : 1 + rand_r(seed) % 2;

    if (rand_r(seed) % 2) {
        CU_ASSERT_EQUAL(pattern_send(link, length), min_size(length, space));
        CU_ASSERT(length <= space || !link->writable);
    } else {
        link->ops->progress(link, LINK_IN | LINK_OUT);
        CU_ASSERT_EQUAL(link->writable, space >= window / 4);
        CU_ASSERT_EQUAL(pattern_receive(link, length, how), min_size(length, unread));
    }
    CU_ASSERT(link->released <= peer->consumed && !link->failure);
}

static void random_traffic_arrives_intact(void)
{
    const uint32_t windows[] = {SHM_WINDOW_MIN, 5001, WINDOW};

    for (unsigned i = 0; i < COUNT_OF(windows); i++) {
        struct pair pair = pair_open(windows[i]);
        struct link *const ends[] = {pair.caller, pair.listener};
        unsigned seed = i;

        for (int step = 0; step < 8000; step++) {
            const int end = rand_r(&seed) % 2;

            random_step(ends[end], ends[!end], windows[i], &seed);
        }
        pair_close(&pair);
    }
}

static void bulk_copies_are_exact_at_every_alignment(void)
{
    static char from[SHM_BULK_MIN + 2 * CACHE_LINE];
    static char to[SHM_BULK_MIN + 3 * CACHE_LINE];

    for (size_t i = 0; i < sizeof from; i++)
        from[i] = pattern_at(i);
    for (size_t i = 0; i < (size_t)2 * CACHE_LINE * CACHE_LINE; i++) {
        struct shm_bulk bulk = {.bypasses_cache = i % 2};
        const size_t start = 1 + i / 2 % CACHE_LINE;
        const size_t length = SHM_BULK_MIN + i / 2 / CACHE_LINE;

        memset(to, 0, sizeof to);
        shm_bulk_copy(&bulk, to + start, from + i % 13, length);
        CU_ASSERT(memcmp(to + start, from + i % 13, length) == 0);
        CU_ASSERT(to[start - 1] == 0 && to[start + length] == 0);
    }
}

static uint64_t pretended_time;

static uint64_t pretended_clock(void)
{
    return pretended_time;
}

/* Streams 512 MiB in steps that take so long by each way. Returns the percentage that bypassed. */
static unsigned share_bypassed(struct shm_bulk *bulk, uint64_t cached_ns, uint64_t bypassing_ns)
{
    const unsigned steps = 16384;
    unsigned bypassed = 0;

    for (unsigned i = 0; i < steps; i++) {
        bypassed += bulk->bypasses_cache;
        pretended_time += bulk->bypasses_cache ? bypassing_ns : cached_ns;
        shm_bulk_count(bulk, 32768, pretended_clock);
    }
    return 100 * bypassed / steps;
}

static void bulk_copies_follow_the_faster_stream(void)
{
    struct shm_bulk bulk = {0};

    CU_ASSERT(share_bypassed(&bulk, 2000, 5000) <= 3);
    share_bypassed(&bulk, 12000, 5000);
    CU_ASSERT(share_bypassed(&bulk, 12000, 5000) >= 96);
    share_bypassed(&bulk, 5500, 5000);
    CU_ASSERT(share_bypassed(&bulk, 5500, 5000) <= 3);
}

/* The head holds offsets modulo 2^32, and an acknowledgement can be older than that. */
static void offsets_pass_four_gibibytes(void)
{
    static char zeroes[WINDOW];
    struct pair pair = pair_open(WINDOW);

    CU_ASSERT_EQUAL(pattern_send(pair.caller, 7), 7);
    CU_ASSERT_EQUAL(take(pair.listener, 7), 7);
    CU_ASSERT_EQUAL(pattern_send(pair.listener, 1), 1);
    while (pair.caller->sent < UINT32_MAX) {
        struct cursor from = cursor_of(zeroes, min_size(WINDOW, UINT32_MAX - pair.caller->sent));
        struct cursor to = from;

        REQUIRE(pair.caller->ops->send(pair.caller, &from) > 0);
        pair.listener->ops->progress(pair.listener, LINK_IN);
        pair.listener->ops->receive(pair.listener, &to, LINK_DISCARD);
    }
    CU_ASSERT_EQUAL(pattern_send(pair.caller, 30), 30);
    CU_ASSERT_EQUAL(take(pair.caller, 1), 1);
    CU_ASSERT(pair.caller->released <= UINT32_MAX);
    CU_ASSERT_EQUAL(take(pair.listener, 100), 30);
    CU_ASSERT_EQUAL(pair.listener->consumed, (uint64_t)UINT32_MAX + 30);
    pair_close(&pair);
}

static void requests_and_replies_stay_in_three_pages(void)
{
    struct pair pair = pair_open(WINDOW);
    unsigned char resident[256] = {0};
    size_t pages = 0;

    for (int i = 0; i < 5000; i++) {
        CU_ASSERT(pattern_send(pair.caller, 300) == 300 && take(pair.listener, 300) == 300);
        CU_ASSERT(pattern_send(pair.listener, 20) == 20 && take(pair.caller, 20) == 20);
    }
    REQUIRE(pair.pages.size <= sizeof resident * 4096);
    REQUIRE(mincore(pair.pages.base, pair.pages.size, resident) == 0);
    for (size_t i = 0; i < sizeof resident; i++)
        pages += resident[i] & 1;
    CU_ASSERT(pages <= 3);
    pair_close(&pair);
}

static void payload_rings_once_and_only_when_armed(void)
{
    struct pair pair = pair_open(WINDOW);

    pattern_send(pair.caller, 1);
    pair.listener->ops->arm(pair.listener, LINK_OUT);
    pattern_send(pair.caller, 1);
    CU_ASSERT_FALSE(has_rung(pair.listener));
    pair.listener->ops->arm(pair.listener, LINK_IN);
    pair.listener->ops->arm(pair.listener, LINK_OUT);
    pattern_send(pair.caller, 1000);
    CU_ASSERT_TRUE(has_rung(pair.listener));
    pattern_send(pair.caller, 1);
    CU_ASSERT_FALSE(has_rung(pair.listener));
    pair_close(&pair);
}

static void room_rings_when_a_quarter_is_free(void)
{
    struct pair pair = pair_open(WINDOW);

    CU_ASSERT_EQUAL(pattern_send(pair.caller, WINDOW + 1), WINDOW);
    pair.caller->ops->arm(pair.caller, LINK_OUT);
    take(pair.listener, WINDOW / 4 - 1);
    pair.caller->ops->progress(pair.caller, LINK_OUT);
    CU_ASSERT(!has_rung(pair.caller) && !pair.caller->writable);
    take(pair.listener, 1);
    pair.caller->ops->progress(pair.caller, LINK_OUT);
    CU_ASSERT(has_rung(pair.caller) && pair.caller->writable);
    take(pair.listener, WINDOW);
    CU_ASSERT_FALSE(has_rung(pair.caller));
    pair_close(&pair);
}

static void notes_ring_and_follow_their_payload(void)
{
    struct pair pair = pair_open(WINDOW);
    struct link *const reader = pair.listener;
    struct note note;

    for (uint32_t round = 0; round < 3; round++) {
        pattern_send(pair.caller, WINDOW);
        for (uint32_t i = 0; i < LINK_NOTES_MAX; i++)
            pair.caller->ops->post(pair.caller, &(struct note){i, {round, 7, UINT64_MAX}});
        CU_ASSERT_TRUE(has_rung(reader));
        reader->ops->progress(reader, 0);
        CU_ASSERT(reader->has_notes && reader->arrived == pair.caller->sent);
        for (uint32_t i = 0; i < LINK_NOTES_MAX; i++)
            CU_ASSERT(reader->ops->take_note(reader, &note) && note.type == i &&
                      note.value[0] == round && note.value[1] == 7 && note.value[2] == UINT64_MAX);
        CU_ASSERT(!reader->ops->take_note(reader, &note) && !reader->has_notes);
        CU_ASSERT_EQUAL(take(reader, WINDOW), WINDOW);
    }
    pair_close(&pair);
}

static void reclaim_gives_the_unconsumed_bytes(void)
{
    static char kept[WINDOW];
    struct pair pair = pair_open(WINDOW);
    struct link *const writer = pair.caller;

    pattern_send(writer, WINDOW);
    take(pair.listener, 1000);
    pattern_send(writer, 990);
    pattern_send(writer, 10);
    writer->ops->progress(writer, LINK_DELIVERY);
    CU_ASSERT(writer->released == 1000 && writer->reclaim_limit == WINDOW);
    writer->ops->reclaim(writer, 1000, kept + WINDOW);
    CU_ASSERT(pattern_matches(kept, WINDOW, 1000));
    take(pair.listener, WINDOW);
    writer->ops->progress(writer, EVERYTHING);
    CU_ASSERT(!writer->writable && pattern_send(writer, 1) == 0 && !writer->failure);
    pair_close(&pair);
}

static void kill_listener(struct pair *pair)
{
    shutdown(pair->listener->fd, SHUT_RDWR);
    CU_ASSERT_TRUE(has_rung(pair->caller));
}

static void destroy_listener(struct pair *pair)
{
    pair->listener->ops->destroy(pair->listener);
    pair->listener = NULL;
    pair->caller->ops->progress(pair->caller, 0);
}

static void fail_listener(struct pair *pair)
{
    pair->listener->ops->fail(pair->listener, REASON_STALL);
    CU_ASSERT_EQUAL(pair->listener->failure, REASON_STALL);
    pair->caller->ops->progress(pair->caller, 0);
}

static void everything_outlives_a_failure(void)
{
    void (*const endings[])(struct pair *) = {kill_listener, destroy_listener, fail_listener};

    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct pair pair = pair_open(WINDOW);
        struct link *const survivor = pair.caller;
        struct note note = {.type = NOTE_CLOSE};
        char kept[60];

        pattern_send(survivor, 100);
        pattern_send(pair.listener, 500);
        pair.listener->ops->post(pair.listener, &note);
        survivor->ops->drain(survivor);
        take(pair.listener, 40);
        endings[i](&pair);
        CU_ASSERT(survivor->failure == REASON_LINK_FAILED && is_readable(survivor->fd, 0));
        CU_ASSERT(survivor->released == 40 && !survivor->writable);
        CU_ASSERT_EQUAL(pattern_send(survivor, 1), 0);
        CU_ASSERT_EQUAL(pattern_receive(survivor, 1000, LINK_CONSUME), 500);
        CU_ASSERT(survivor->ops->take_note(survivor, &note) && note.type == NOTE_CLOSE);
        survivor->ops->post(survivor, &note);
        survivor->ops->reclaim(survivor, 40, kept + sizeof kept);
        CU_ASSERT(pattern_matches(kept, sizeof kept, 40));
        pair_close(&pair);
    }
}

/* Each case starts with 100 bytes sent and 50 consumed, in both directions. */
static void bad_indexes_are_protocol_errors(void)
{
    const struct {
        uint64_t mark, acknowledged, consumed;
        uint32_t news;
    } cases[] = {
        {50 + WINDOW + 1, 0, 50, 0},
        {99, 0, 50, 0},
        {101, 101, 50, 0},
        {100, 0, 101, 0},
        {100, 0, 49, 0},
        {100, 0, 50, (LINK_NOTES_MAX + 1) * SHM_NEWS_NOTE},
        {100, 0, 50, -SHM_NEWS_NOTE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct pair pair = pair_open(WINDOW);
        struct shm_end *const bad = pair_end(&pair, SHM_LISTENER);

        pattern_send(pair.caller, 100);
        pattern_send(pair.listener, 100);
        take(pair.caller, 50);
        take(pair.listener, 50);
        pair.caller->ops->progress(pair.caller, EVERYTHING);
        bad->head.mark = cases[i].mark;
        bad->head.acknowledged = cases[i].acknowledged;
        bad->consumed = cases[i].consumed;
        bad->news = cases[i].news;
        pair.caller->ops->progress(pair.caller, EVERYTHING);
        CU_ASSERT_EQUAL(pair.caller->failure, REASON_PROTOCOL);
        CU_ASSERT(pair.caller->released == 50 && !pair.caller->has_notes);
        CU_ASSERT(has_rung(pair.listener) && pair.listener->failure);
        pair_close(&pair);
    }
}

#define RACE_BYTES 3000000

/* Sleeps whenever it can. A lost wake-up leaves both ends asleep, and the wait then times out. */
static bool await(struct link *link, unsigned wants)
{
    link->ops->arm(link, wants);
    link->ops->progress(link, wants);
    if (wants == LINK_IN ? link->arrived > link->consumed : link->writable)
        return true;
    return is_readable(link->fd, 60000) && link->ops->drain(link);
}

static void *write_racing(void *argument)
{
    struct link *const link = argument;
    unsigned seed = 1;

    while (link->sent < RACE_BYTES) {
        const size_t length = 1 + (size_t)rand_r(&seed) % (SHM_RECENT_SIZE + 8);

        if (pattern_send(link, min_size(length, RACE_BYTES - link->sent)) == 0)
            REQUIRE(await(link, LINK_OUT));
    }
    return NULL;
}

static void racing_ends_lose_no_byte_and_no_wake_up(void)
{
    struct pair pair = pair_open(SHM_WINDOW_MIN);
    pthread_t writer;
    size_t wrong = 0;

    REQUIRE(pthread_create(&writer, NULL, write_racing, pair.caller) == 0);
    for (size_t turn = 0; pair.listener->consumed < RACE_BYTES; turn++) {
        const size_t taken = take(pair.listener, turn % 5 ? 100 : 7);

        wrong += taken == SIZE_MAX;
        if (taken == 0 && turn % 4 == 0)
            REQUIRE(await(pair.listener, LINK_IN));
    }
    pthread_join(writer, NULL);
    CU_ASSERT(wrong == 0 && !pair.caller->failure && !pair.listener->failure);
    pair_close(&pair);
}

UNIT_MAIN(TEST(random_traffic_arrives_intact), TEST(bulk_copies_are_exact_at_every_alignment),
          TEST(bulk_copies_follow_the_faster_stream), TEST(offsets_pass_four_gibibytes),
          TEST(requests_and_replies_stay_in_three_pages),
          TEST(payload_rings_once_and_only_when_armed), TEST(room_rings_when_a_quarter_is_free),
          TEST(notes_ring_and_follow_their_payload), TEST(reclaim_gives_the_unconsumed_bytes),
          TEST(everything_outlives_a_failure), TEST(bad_indexes_are_protocol_errors),
          TEST(racing_ends_lose_no_byte_and_no_wake_up))
