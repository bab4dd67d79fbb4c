/* How one side wakes the other: lanes, the futex, and the service threads' doorbell. */
#include "shm/doorbell.h"
#include "tests/shm/party.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define WINDOW 65536

static struct lane *open_lane(struct channel *channel, const void *waiter)
{
    return channel->peer->ops->open_lane(channel->peer, waiter);
}

/* One that the writer has the descriptor of, and that has not rung. */
static struct lane *open_known_lane(struct pair *pair)
{
    struct lane *const lane = open_lane(pair->listener, pair);

    REQUIRE(lane && lane->ops->level(lane) >= 0);
    pair_serve(pair);
    return lane;
}

static bool has_rung(struct lane *lane)
{
    return lane->has_rung = is_readable(lane->ops->level(lane), 0);
}

static void send_to(struct pair *pair, const struct lane *lane)
{
    pair->listener->ops->listen(pair->listener, CHANNEL_IN, lane->ear);
    REQUIRE(pattern_send(pair->caller, 1) == 1);
}

/* Leaves the lane empty, armed and quiet. Returns how many channels it had. */
static size_t collect_and_arm(struct lane *lane)
{
    struct task *tasks[LANE_BATCH];
    size_t total = 0;

    for (size_t count; (count = lane->ops->collect(lane, tasks)) > 0;)
        total += count;
    lane->ops->level(lane);
    REQUIRE(lane->ops->arm(lane));
    return total;
}

static void a_lane_rings_once_while_armed_and_lists_every_channel(void)
{
    static struct pair pairs[150];

    pairs[0] = pair_open(WINDOW);

    struct lane *const lane = open_known_lane(pairs);

    send_to(pairs, lane);
    CU_ASSERT(!has_rung(lane) && !lane->ops->arm(lane));
    CU_ASSERT_EQUAL(collect_and_arm(lane), 1);
    pattern_send(pairs[0].caller, 1);
    CU_ASSERT_FALSE(has_rung(lane));
    for (size_t i = 1; i < COUNT_OF(pairs); i++) {
        pairs[i] = pair_add(pairs);
        send_to(&pairs[i], lane);
        CU_ASSERT_EQUAL(has_rung(lane), i == 1);
    }
    pair_destroy_end(&pairs[1].listener);
    CU_ASSERT_EQUAL(collect_and_arm(lane), COUNT_OF(pairs) - 2);
    lane->ops->close(lane);
    for (size_t i = COUNT_OF(pairs); i-- > 0;)
        pair_close(&pairs[i]);
}

static void each_waiter_has_a_lane_until_they_run_out(void)
{
    struct pair pair = pair_open(WINDOW);
    struct lane *lanes[SHM_EARS - SHM_FIRST_LANE];
    uint32_t ears = 0;

    for (size_t i = 0; i < COUNT_OF(lanes); i++) {
        REQUIRE((lanes[i] = open_lane(pair.listener, &lanes[i])));
        ears |= lanes[i]->ear;
        pair_serve(&pair);
    }
    CU_ASSERT(ears == UINT32_MAX << SHM_FIRST_LANE && !open_lane(pair.listener, &pair));
    CU_ASSERT(open_lane(pair.listener, &lanes[5]) == lanes[5]);
    lanes[5]->ops->close(lanes[5]);
    CU_ASSERT(!open_lane(pair.listener, &pair));
    lanes[5]->ops->close(lanes[5]);
    CU_ASSERT(open_lane(pair.listener, &pair) == lanes[5] && !pair.peers[SHM_CALLER]->failure);
    for (size_t i = 0; i < COUNT_OF(lanes); i++)
        lanes[i]->ops->close(lanes[i]);
    pair_close(&pair);
}

static void a_ring_is_relayed_while_the_descriptor_is_missing(void)
{
    struct pair pair = pair_open(WINDOW);
    struct lane *const lane = open_lane(pair.listener, &pair);

    collect_and_arm(lane);
    send_to(&pair, lane);
    CU_ASSERT(!has_rung(lane) && is_readable(pair.peers[SHM_LISTENER]->doorbell, 0));
    pair_serve_side(&pair, SHM_LISTENER);
    CU_ASSERT(has_rung(lane) && collect_and_arm(lane) == 1);
    lane->ops->close(lane);
    pair_close(&pair);
}

/* The other side's may be empty and blocking. Its copy of ours may be made blocking, and full. */
static void a_ring_never_blocks(void)
{
    struct pair pair = pair_open(WINDOW);
    struct lane *const lane = open_known_lane(&pair);
    const struct shm_word word = {SHM_WORD_LANE, SHM_EARS - 1};
    const int empty = eventfd(0, 0);
    struct shm_header *const header = pair.peers[SHM_CALLER]->arena.header;

    REQUIRE(shm_doorbell_send(pair.peers[SHM_LISTENER]->doorbell, word, empty));
    pair_serve(&pair);
    CU_ASSERT(pair.peers[SHM_CALLER]->far_lanes[word.value] >= 0);
    header->boards[word.value][SHM_LISTENER].is_armed = 1;
    pair_end(&pair, SHM_LISTENER)->armed[SHM_INPUT] = UINT32_MAX;
    CU_ASSERT(carries(pair.caller, pair.listener, 1));
    REQUIRE(eventfd_write(lane->fd, UINT64_MAX - 1 - (UINT64_C(1) << 62)) == 0);
    REQUIRE(fcntl(lane->fd, F_SETFL, 0) == 0);
    collect_and_arm(lane);
    send_to(&pair, lane);
    CU_ASSERT_TRUE(has_rung(lane));
    collect_and_arm(lane);
    header->relays[SHM_LISTENER] = UINT32_MAX;
    pair_serve(&pair);
    CU_ASSERT_TRUE(has_rung(lane));
    close(empty);
    lane->ops->close(lane);
    pair_close(&pair);
}

static void the_futex_changes_once_for_each_request(void)
{
    struct pair pair = pair_open(WINDOW);
    struct channel *const reader = pair.listener;

    pattern_send(pair.caller, 1);
    CU_ASSERT(*reader->pulse == 0 && !reader->ops->listen(reader, CHANNEL_IN, EAR_PULSE));
    CU_ASSERT_TRUE(reader->ops->listen(reader, CHANNEL_IN, EAR_PULSE));
    pattern_send(pair.caller, 1);
    pattern_send(pair.caller, 1);
    CU_ASSERT(*reader->pulse == 1 && !was_woken(reader));
    reader->ops->listen(reader, CHANNEL_OUT, EAR_PULSE);
    pair_destroy_end(&pair.caller);
    CU_ASSERT(*reader->pulse == 2 && was_woken(reader));
    pair_close(&pair);
}

/* Only from the second ring in a short time on. */
static void idlers_wake_the_service_together(void)
{
    struct pair pair = pair_open(WINDOW);
    struct shm_peer *const peer = pair.peers[SHM_LISTENER];

    for (int ring = 0; ring < 2; ring++) {
        CU_ASSERT_EQUAL(peer->idler_due, 0);
        peer->idler_rang_at = ring == 0 ? 0 : NEVER / 2;
        pair.listener->ops->arm(pair.listener, CHANNEL_IN);
        pattern_send(pair.caller, 1);
        CU_ASSERT_TRUE(was_woken(pair.listener));
    }
    pair.listener->ops->arm(pair.listener, CHANNEL_IN);
    pattern_send(pair.caller, 1);
    CU_ASSERT(!was_woken(pair.listener) && peer->task.due <= peer->idler_due);
    peer->idler_due = 0;
    pair_serve(&pair);
    CU_ASSERT_TRUE(was_woken(pair.listener));
    pair_close(&pair);
}

/* A full read shows the file of the word after it. */
static void a_lane_arrives_behind_any_number_of_rings(void)
{
    for (int rings = SHM_WORDS_AT_ONCE - 2; rings <= SHM_WORDS_AT_ONCE + 1; rings++) {
        struct pair pair = pair_open(WINDOW);

        for (int i = 0; i < rings; i++)
            shm_doorbell_ring(pair.peers[SHM_LISTENER]->doorbell);

        struct lane *const lane = open_known_lane(&pair);

        pair_serve(&pair);
        CU_ASSERT(pair.peers[SHM_CALLER]->far_lanes[SHM_FIRST_LANE] >= 0 &&
                  !pair.peers[SHM_CALLER]->failure);
        lane->ops->close(lane);
        pair_close(&pair);
    }
}

/* What the caller makes of so many messages of `word`, each with `copies` of a pipe. */
static enum reason outcome_of(struct shm_word word, size_t length, size_t copies, int times)
{
    struct shm_word words[SHM_WORDS_AT_ONCE];
    struct pair pair = pair_open(WINDOW);
    int ends[2];

    REQUIRE(pipe(ends) == 0);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = word;
    for (int i = 0; i < times; i++) {
        stranger_send(pair.peers[SHM_LISTENER]->doorbell, words, length, ends[1], copies);
        pair_serve_side(&pair, SHM_CALLER);
    }
    pair.caller->ops->progress(pair.caller, CHANNEL_DELIVERY);

    const enum reason outcome = pair.caller->failure;

    CU_ASSERT(pair.peers[SHM_CALLER]->far_lanes[SHM_FIRST_LANE] < 0);
    pair_close(&pair);
    close(ends[1]);
    CU_ASSERT(stranger_gets_nothing(ends[0]));
    close(ends[0]);
    return outcome;
}

static void stray_words_are_ignored_and_stray_files_end_the_peer(void)
{
    const struct shm_word ring = {SHM_WORD_RING, 0};
    const struct shm_word lane = {SHM_WORD_LANE, SHM_FIRST_LANE};
    const size_t one = sizeof ring;

    CU_ASSERT_EQUAL(outcome_of((struct shm_word){999, 999}, one, 0, 200), REASON_NONE);
    CU_ASSERT_EQUAL(outcome_of((struct shm_word){SHM_WORD_LANE, 999}, one, 1, 1), REASON_NONE);
    CU_ASSERT_EQUAL(outcome_of(lane, one, 0, 1), REASON_NONE);
    CU_ASSERT_EQUAL(outcome_of(lane, one, 1, 1), REASON_NONE);
    CU_ASSERT_EQUAL(outcome_of(ring, one - 1, 0, 1), REASON_PROTOCOL);
    CU_ASSERT_EQUAL(outcome_of(ring, one, 1, 1), REASON_PROTOCOL);
    CU_ASSERT_EQUAL(outcome_of(lane, one, 2, 1), REASON_PROTOCOL);
    CU_ASSERT_EQUAL(outcome_of(lane, one, 1, 100), REASON_PROTOCOL);
    CU_ASSERT_EQUAL(outcome_of(ring, SHM_WORDS_AT_ONCE * one, 1, 100), REASON_PROTOCOL);
}

SERVICE_MAIN(TEST(a_lane_rings_once_while_armed_and_lists_every_channel),
             TEST(each_waiter_has_a_lane_until_they_run_out),
             TEST(a_ring_is_relayed_while_the_descriptor_is_missing), TEST(a_ring_never_blocks),
             TEST(the_futex_changes_once_for_each_request), TEST(idlers_wake_the_service_together),
             TEST(a_lane_arrives_behind_any_number_of_rings),
             TEST(stray_words_are_ignored_and_stray_files_end_the_peer))
