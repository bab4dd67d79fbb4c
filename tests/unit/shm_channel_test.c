/* The shared-memory channel against the contract in link/channel.h, and against a bad peer. */
#include "shm/bulk.h"
#include "tests/shm/pair.h"
#include "tests/unit/unit.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define WINDOW ((size_t)65536)
#define EVERYTHING (CHANNEL_IN | CHANNEL_OUT | CHANNEL_DELIVERY)

static size_t random_length(unsigned *seed, size_t window)
{
    const size_t limits[] = {8, 2 * SHM_RECENT_SIZE, 2000, 2 * window};
    const size_t limit = limits[(size_t)rand_r(seed) % COUNT_OF(limits)];

    return 1 + (size_t)rand_r(seed) % limit;
}

static void random_step(struct channel *channel, const struct channel *peer, size_t window,
                        unsigned *seed)
{
    const size_t length = random_length(seed, window);
    const size_t space = window - (size_t)(channel->sent - peer->consumed);
    const size_t unread = (size_t)(peer->sent - channel->consumed);
    const enum channel_take how = rand_r(seed) % 4 ? CHANNEL_CONSUME : 1 + rand_r(seed) % 2;

    if (rand_r(seed) % 2) {
        CU_ASSERT_EQUAL(pattern_send(channel, length), min_size(length, space));
        CU_ASSERT(length <= space || !channel->writable);
    } else {
        channel->ops->progress(channel, CHANNEL_IN | CHANNEL_OUT);
        CU_ASSERT_EQUAL(channel->writable, space >= window / 4);
        CU_ASSERT_EQUAL(pattern_receive(channel, length, how), min_size(length, unread));
    }
    CU_ASSERT(channel->released <= peer->consumed && !channel->failure);
}

static void random_traffic_arrives_intact(void)
{
    const uint32_t windows[] = {SHM_WINDOW_MIN, 5001, WINDOW};

    for (unsigned i = 0; i < COUNT_OF(windows); i++) {
        struct pair pair = pair_open(windows[i]);
        struct channel *const ends[] = {pair.caller, pair.listener};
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
    CU_ASSERT_EQUAL(pattern_take(pair.listener, 7), 7);
    CU_ASSERT_EQUAL(pattern_send(pair.listener, 1), 1);
    while (pair.caller->sent < UINT32_MAX) {
        struct cursor from = cursor_of(zeroes, min_size(WINDOW, UINT32_MAX - pair.caller->sent));
        struct cursor to = from;

        REQUIRE(pair.caller->ops->send(pair.caller, &from) > 0);
        pair.listener->ops->progress(pair.listener, CHANNEL_IN);
        pair.listener->ops->receive(pair.listener, &to, CHANNEL_DISCARD);
    }
    CU_ASSERT_EQUAL(pattern_send(pair.caller, 30), 30);
    CU_ASSERT_EQUAL(pattern_take(pair.caller, 1), 1);
    CU_ASSERT(pair.caller->released <= UINT32_MAX);
    CU_ASSERT_EQUAL(pattern_take(pair.listener, 100), 30);
    CU_ASSERT_EQUAL(pair.listener->consumed, (uint64_t)UINT32_MAX + 30);
    pair_close(&pair);
}

static void requests_and_replies_stay_in_one_page(void)
{
    struct pair pair = pair_open(WINDOW);

    for (int i = 0; i < 5000; i++) {
        CU_ASSERT(pattern_send(pair.caller, 200) == 200 && pattern_take(pair.listener, 200) == 200);
        CU_ASSERT(pattern_send(pair.listener, 20) == 20 && pattern_take(pair.caller, 20) == 20);
    }
    CU_ASSERT_EQUAL(resident_bytes(&pair), (size_t)getpagesize());
    pair_close(&pair);
}

static void payload_rings_once_and_only_when_armed(void)
{
    struct pair pair = pair_open(WINDOW);

    pattern_send(pair.caller, 1);
    pair.listener->ops->listen(pair.listener, CHANNEL_OUT, EAR_SERVICE);
    pattern_send(pair.caller, 1);
    CU_ASSERT_FALSE(was_woken(pair.listener));
    pair.listener->ops->listen(pair.listener, CHANNEL_IN, EAR_SERVICE);
    pair.listener->ops->listen(pair.listener, CHANNEL_OUT, EAR_SERVICE);
    pattern_send(pair.caller, 1000);
    CU_ASSERT_TRUE(was_woken(pair.listener));
    pattern_send(pair.caller, 1);
    CU_ASSERT_FALSE(was_woken(pair.listener));
    pair_close(&pair);
}

static void room_rings_when_a_quarter_is_free(void)
{
    struct pair pair = pair_open(WINDOW);

    CU_ASSERT_EQUAL(pattern_send(pair.caller, WINDOW + 1), WINDOW);
    pair.caller->ops->listen(pair.caller, CHANNEL_OUT, EAR_SERVICE);
    pattern_take(pair.listener, WINDOW / 4 - 1);
    pair.caller->ops->progress(pair.caller, CHANNEL_OUT);
    CU_ASSERT(!was_woken(pair.caller) && !pair.caller->writable);
    pattern_take(pair.listener, 1);
    pair.caller->ops->progress(pair.caller, CHANNEL_OUT);
    CU_ASSERT(was_woken(pair.caller) && pair.caller->writable);
    pattern_take(pair.listener, WINDOW);
    CU_ASSERT_FALSE(was_woken(pair.caller));
    pair_close(&pair);
}

static void control_messages_ring_and_follow_their_payload(void)
{
    struct pair pair = pair_open(WINDOW);
    struct channel *const reader = pair.listener;
    struct control_message message;

    for (uint32_t round = 0; round < 3; round++) {
        pattern_send(pair.caller, WINDOW);
        for (uint32_t i = 0; i < CONTROL_BACKLOG; i++)
            pair.caller->ops->post(pair.caller,
                                   &(struct control_message){i, {round, 7, UINT64_MAX}});
        CU_ASSERT_TRUE(was_woken(reader));
        reader->ops->progress(reader, 0);
        CU_ASSERT(reader->has_control && reader->arrived == pair.caller->sent);
        for (uint32_t i = 0; i < CONTROL_BACKLOG; i++)
            CU_ASSERT(reader->ops->take_control(reader, &message) && message.type == i &&
                      message.value[0] == round && message.value[1] == 7 &&
                      message.value[2] == UINT64_MAX);
        CU_ASSERT(!reader->ops->take_control(reader, &message) && !reader->has_control);
        CU_ASSERT_EQUAL(pattern_take(reader, WINDOW), WINDOW);
    }
    pair_close(&pair);
}

static void reclaim_gives_the_unconsumed_bytes(void)
{
    static char kept[WINDOW];
    struct pair pair = pair_open(WINDOW);
    struct channel *const writer = pair.caller;

    pattern_send(writer, WINDOW);
    pattern_take(pair.listener, 1000);
    pattern_send(writer, 990);
    pattern_send(writer, 10);
    writer->ops->progress(writer, CHANNEL_DELIVERY);
    CU_ASSERT(writer->released == 1000 && writer->reclaim_limit == WINDOW);
    writer->ops->reclaim(writer, 1000, kept + WINDOW);
    CU_ASSERT(pattern_matches(kept, WINDOW, 1000));
    pattern_take(pair.listener, WINDOW);
    writer->ops->progress(writer, EVERYTHING);
    CU_ASSERT(!writer->writable && pattern_send(writer, 1) == 0 && !writer->failure);
    pair_close(&pair);
}

static void kill_listener(struct pair *pair)
{
    shutdown(pair->peers[SHM_LISTENER]->doorbell, SHUT_RDWR);
}

static void destroy_listener(struct pair *pair)
{
    pair_destroy_end(&pair->listener);
}

static void fail_listener(struct pair *pair)
{
    pair->listener->ops->fail(pair->listener, REASON_STALL);
    CU_ASSERT_EQUAL(pair->listener->failure, REASON_STALL);
}

static void everything_outlives_a_failure(void)
{
    void (*const endings[])(struct pair *) = {kill_listener, destroy_listener, fail_listener};

    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct pair pair = pair_open(WINDOW);
        struct channel *const survivor = pair.caller;
        struct control_message message = {.type = CONTROL_LEAVE};
        char kept[60];

        pattern_send(survivor, 100);
        pattern_send(pair.listener, 500);
        pair.listener->ops->post(pair.listener, &message);
        was_woken(survivor);
        pattern_take(pair.listener, 40);
        endings[i](&pair);
        CU_ASSERT_TRUE(was_woken(survivor));
        survivor->ops->progress(survivor, CHANNEL_DELIVERY);
        CU_ASSERT_EQUAL(survivor->failure, REASON_LINK_FAILED);
        CU_ASSERT(survivor->released == 40 && !survivor->writable);
        CU_ASSERT_EQUAL(pattern_send(survivor, 1), 0);
        CU_ASSERT_EQUAL(pattern_receive(survivor, 1000, CHANNEL_CONSUME), 500);
        CU_ASSERT(survivor->ops->take_control(survivor, &message) && message.type == CONTROL_LEAVE);
        survivor->ops->post(survivor, &message);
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
        {100, 0, 50, (CONTROL_BACKLOG + 1) * SHM_NEWS_MESSAGE},
        {100, 0, 50, -SHM_NEWS_MESSAGE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct pair pair = pair_open(WINDOW);
        struct shm_end *const bad = pair_end(&pair, SHM_LISTENER);

        pattern_send(pair.caller, 100);
        pattern_send(pair.listener, 100);
        pattern_take(pair.caller, 50);
        pattern_take(pair.listener, 50);
        pair.caller->ops->progress(pair.caller, EVERYTHING);
        bad->head.mark = cases[i].mark;
        bad->head.acknowledged = cases[i].acknowledged;
        bad->consumed = cases[i].consumed;
        bad->news = cases[i].news;
        pair.caller->ops->progress(pair.caller, EVERYTHING);
        CU_ASSERT_EQUAL(pair.caller->failure, REASON_PROTOCOL);
        CU_ASSERT(pair.caller->released == 50 && !pair.caller->has_control);
        CU_ASSERT_TRUE(was_woken(pair.listener));
        pair.listener->ops->progress(pair.listener, 0);
        CU_ASSERT(pair.listener->failure);
        pair_close(&pair);
    }
}

static void a_ring_that_is_not_there_is_a_protocol_error(void)
{
    const uint32_t last_block = (3 << 20) / SHM_BLOCK_UNIT - 1;
    const uint32_t names[] = {shm_ring_name(SHM_SLOT, 100),
                              shm_ring_name(SHM_KINDS, 100),
                              shm_ring_name(SHM_MEDIUM, 1),
                              shm_ring_name(SHM_MEDIUM, last_block),
                              shm_ring_name(SHM_FULL, last_block + 1),
                              shm_ring_name(SHM_FULL, UINT32_MAX >> 2),
                              0 /* too small for what is unread */};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct pair pair = pair_open(WINDOW);

        pattern_send(pair.listener, 5000);
        pattern_take(pair.caller, 1);
        pattern_send(pair.listener, 1);
        pair_end(&pair, SHM_LISTENER)->head.place = (uint64_t)names[i] << 32;
        CU_ASSERT_EQUAL(pattern_take(pair.caller, WINDOW), 4999);
        CU_ASSERT_EQUAL(pair.caller->failure, REASON_PROTOCOL);
        pair_close(&pair);
    }
}

#define RACE_BYTES 3000000

static void *write_racing(void *argument)
{
    struct channel *const channel = argument;
    unsigned seed = 1;

    while (channel->sent < RACE_BYTES) {
        const size_t length = 1 + (size_t)rand_r(&seed) % (SHM_RECENT_SIZE + 8);

        if (pattern_send(channel, min_size(length, RACE_BYTES - channel->sent)) == 0)
            REQUIRE(doze_until(channel, CHANNEL_OUT, NULL));
    }
    return NULL;
}

/* The writer sleeps on the futex and the reader on a lane, while the rings widen. */
static void racing_ends_lose_no_byte_and_no_wake_up(void)
{
    struct pair pair = pair_open(SHM_WINDOW_MIN);
    struct lane *const lane = pair.listener->peer->ops->open_lane(pair.listener->peer, &pair);
    pthread_t writer;
    size_t wrong = 0;

    pair_serve(&pair);
    REQUIRE(pthread_create(&writer, NULL, write_racing, pair.caller) == 0);
    for (size_t turn = 0; pair.listener->consumed < RACE_BYTES; turn++) {
        const size_t taken = pattern_take(pair.listener, turn % 5 ? 100 : 7);

        wrong += taken == SIZE_MAX;
        if (taken == 0 && turn % 4 == 0)
            REQUIRE(doze_until(pair.listener, CHANNEL_IN, lane));
    }
    pthread_join(writer, NULL);
    lane->ops->close(lane);
    CU_ASSERT(wrong == 0 && !pair.caller->failure && !pair.listener->failure);
    pair_close(&pair);
}

#define POST_ROUNDS 3000

struct poster {
    struct channel *channel;
    _Atomic unsigned *arrivals;
    bool saw[POST_ROUNDS];
};

/* Spins, so that both ends leave at nearly the same moment. */
static void await_other(_Atomic unsigned *arrivals, unsigned count)
{
    ++*arrivals;
    for (unsigned spins = 0; *arrivals < count; spins++)
        if (spins > 2000)
            usleep(1);
}

static void *post_then_look(void *argument)
{
    struct poster *const poster = argument;
    struct channel *const channel = poster->channel;
    struct control_message message = {.type = CONTROL_STOP};

    for (unsigned round = 0; round < POST_ROUNDS; round++) {
        await_other(poster->arrivals, 4 * round + 2);
        channel->ops->post(channel, &message);
        channel->ops->progress(channel, CHANNEL_DELIVERY);
        poster->saw[round] = channel->has_control;
        await_other(poster->arrivals, 4 * round + 4);
        channel->ops->progress(channel, CHANNEL_DELIVERY);
        REQUIRE(channel->ops->take_control(channel, &message));
        REQUIRE(!channel->ops->take_control(channel, &message));
    }
    return NULL;
}

static void of_two_that_post_and_look_one_sees_the_other(void)
{
    struct pair pair = pair_open(WINDOW);
    _Atomic unsigned arrivals = 0;
    struct poster first = {.channel = pair.caller, .arrivals = &arrivals};
    struct poster second = {.channel = pair.listener, .arrivals = &arrivals};
    pthread_t thread;
    size_t blind = 0;

    REQUIRE(pthread_create(&thread, NULL, post_then_look, &second) == 0);
    post_then_look(&first);
    pthread_join(thread, NULL);
    for (size_t round = 0; round < POST_ROUNDS; round++)
        blind += !first.saw[round] && !second.saw[round];
    CU_ASSERT_EQUAL(blind, 0);
    pattern_send(pair.caller, 100);
    pattern_take(pair.listener, 30);
    pair.listener->ops->post(pair.listener, &(struct control_message){.type = CONTROL_STOP});
    pair.caller->ops->progress(pair.caller, CHANNEL_DELIVERY);
    CU_ASSERT(pair.caller->has_control && pair.caller->released == 30);
    pair_close(&pair);
}

SERVICE_MAIN(TEST(random_traffic_arrives_intact), TEST(bulk_copies_are_exact_at_every_alignment),
             TEST(bulk_copies_follow_the_faster_stream), TEST(offsets_pass_four_gibibytes),
             TEST(requests_and_replies_stay_in_one_page),
             TEST(payload_rings_once_and_only_when_armed), TEST(room_rings_when_a_quarter_is_free),
             TEST(control_messages_ring_and_follow_their_payload),
             TEST(reclaim_gives_the_unconsumed_bytes), TEST(everything_outlives_a_failure),
             TEST(bad_indexes_are_protocol_errors),
             TEST(a_ring_that_is_not_there_is_a_protocol_error),
             TEST(racing_ends_lose_no_byte_and_no_wake_up),
             TEST(of_two_that_post_and_look_one_sees_the_other))
