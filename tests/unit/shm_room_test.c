/* Many channels in one arena: their slots, the rings that they borrow, and its growth. */
#include "tests/shm/pair.h"
#include "tests/unit/unit.h"

#include <sys/resource.h>
#include <unistd.h>

#define WINDOW ((size_t)256 * 1024)

static enum shm_kind ring_of(struct channel *channel)
{
    return shm_kind_of(shm_of(channel)->out.name);
}

static struct shm_arena *arena_of(const struct pair *pair, enum shm_side side)
{
    return &pair->peers[side]->arena;
}

static void close_all(struct pair *pairs, size_t count)
{
    while (count > 0)
        pair_close(&pairs[--count]);
}

static void open_all(struct pair *pairs, size_t count)
{
    pairs[0] = pair_open(WINDOW);
    for (size_t i = 1; i < count; i++) {
        pairs[i] = pair_add(&pairs[0]);
        REQUIRE(pairs[i].listener);
        pair_serve(&pairs[0]);
    }
}

/* Has the channel's stream differ from every other's. */
static void set_apart(struct pair *pair, size_t number)
{
    for (size_t left = number + 1, step; left > 0; left -= step) {
        step = min_size(left, 200);
        REQUIRE(carries(pair->caller, pair->listener, step) &&
                carries(pair->listener, pair->caller, step));
    }
}

static void thousands_of_channels_share_a_few_mappings(void)
{
    static struct pair pairs[3000];
    const size_t descriptors = count_descriptors();

    open_all(pairs, COUNT_OF(pairs));
    CU_ASSERT(count_descriptors() == descriptors + 2 && count_ring_mappings() <= 12);
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        CU_ASSERT_EQUAL(pattern_send(pairs[i].caller, 1 + i % SHM_SMALL_RING),
                        1 + i % SHM_SMALL_RING);
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        CU_ASSERT_EQUAL(pattern_take(pairs[i].listener, 1000), 1 + i % SHM_SMALL_RING);
    CU_ASSERT(resident_bytes(pairs) <=
              COUNT_OF(pairs) * sizeof(struct shm_slot) + 2 * (size_t)getpagesize());
    close_all(pairs, COUNT_OF(pairs));
    CU_ASSERT(count_descriptors() == descriptors && count_ring_mappings() == 0);
}

static void a_block_of_slots_loses_its_memory_with_the_last_of_them(void)
{
    struct pair pairs[3 * SHM_SLOTS_PER_BLOCK];
    struct pair *const survivor = &pairs[COUNT_OF(pairs) - 2];
    const size_t block = shm_block_size(SHM_SLOT, WINDOW);

    open_all(pairs, COUNT_OF(pairs));

    const size_t resident = resident_bytes(pairs);

    pattern_send(survivor->caller, 100);
    for (struct pair *pair = pairs + 1; pair < pairs + COUNT_OF(pairs); pair++)
        if (pair != survivor)
            pair_close(pair);
    for (int turn = 0; turn < 3; turn++)
        pair_keep_house(pairs);
    CU_ASSERT_EQUAL(resident_bytes(pairs), resident - (block < (size_t)getpagesize() ? 0 : block));
    CU_ASSERT_EQUAL(pattern_take(survivor->listener, WINDOW), 100);
    pair_close(survivor);
    pair_close(pairs);
}

static void slots_numbers_and_rings_are_reused(void)
{
    struct pair first = pair_open(WINDOW);

    for (size_t i = 0; i < 2 * SHM_MOST_CHANNELS; i++) {
        struct pair pair = pair_add(&first);

        REQUIRE(pair.listener);
        pair.listener->ops->progress(pair.listener, CHANNEL_DELIVERY);
        CU_ASSERT(pair.offer.number <= 2 && !pair.listener->failure && !pair.listener->arrived);
        CU_ASSERT(carries(pair.caller, pair.listener, 10));
        pattern_send(i % 2 ? pair.caller : pair.listener, i % 7 ? 10 : 1100);
        pair_destroy_end(i % 3 ? &pair.caller : &pair.listener);
        pair_close(&pair);
    }
    CU_ASSERT(arena_of(&first, SHM_CALLER)->header->used < 512 * 1024);
    pair_close(&first);
}

static void an_offer_that_was_taken_back_is_not_taken_for_the_next(void)
{
    struct pair first = pair_open(WINDOW);
    struct pair stale = pair_offer(&first);

    pair_destroy_end(&stale.caller);
    CU_ASSERT_FALSE(pair_accept(&stale));

    struct pair next = pair_offer(&first);

    CU_ASSERT(next.offer.block == stale.offer.block && next.offer.number == stale.offer.number);
    CU_ASSERT_FALSE(pair_accept(&stale));
    CU_ASSERT(pair_accept(&next) && carries(next.caller, next.listener, 100));
    stale.offer = next.offer;
    CU_ASSERT_FALSE(pair_accept(&stale));
    pair_close(&stale);
    pair_close(&next);
    pair_close(&first);
}

static void a_ring_widens_with_bytes_unread(void)
{
    struct pair pair = pair_open(WINDOW);

    CU_ASSERT(pattern_send(pair.caller, 200) == 200 && ring_of(pair.caller) == SHM_SLOT);
    CU_ASSERT_EQUAL(pattern_take(pair.listener, 100), 100);
    CU_ASSERT(pattern_send(pair.caller, 9000) == 9000 && ring_of(pair.caller) == SHM_MEDIUM);
    CU_ASSERT_EQUAL(pattern_receive(pair.listener, 100, CHANNEL_CONSUME), 100);
    CU_ASSERT_EQUAL(pattern_take(pair.listener, 100), 100);
    CU_ASSERT(pattern_send(pair.caller, 90000) == 90000 && ring_of(pair.caller) == SHM_FULL);
    CU_ASSERT_EQUAL(pattern_receive(pair.listener, 5000, CHANNEL_CONSUME), 5000);
    CU_ASSERT_EQUAL(pattern_take(pair.listener, WINDOW), 93900);
    pair_close(&pair);
}

static void an_idle_ring_is_given_back_and_loses_its_memory(void)
{
    struct pair pair = pair_open(WINDOW);

    pattern_send(pair.caller, WINDOW);
    pattern_take(pair.listener, WINDOW - 1);
    CU_ASSERT_FALSE(pair.caller->ops->tidy(pair.caller));
    pair_keep_house(&pair);
    pair_keep_house(&pair);
    CU_ASSERT_EQUAL(pattern_take(pair.listener, 1), 1);
    CU_ASSERT(pair.caller->ops->tidy(pair.caller) && ring_of(pair.caller) == SHM_SLOT);
    pair_keep_house(&pair);
    CU_ASSERT(resident_bytes(&pair) > WINDOW);
    pair_keep_house(&pair);
    CU_ASSERT_EQUAL(resident_bytes(&pair), (size_t)getpagesize());
    CU_ASSERT(carries(pair.caller, pair.listener, 500) &&
              carries(pair.caller, pair.listener, WINDOW));
    pair_close(&pair);
}

/* The first has bytes unread, and the second's socket is locked. */
static void only_a_drained_ring_is_taken_from_another_channel(void)
{
    struct pair pairs[24];
    size_t holders = 0;

    open_all(pairs, COUNT_OF(pairs));
    lock_take(&pairs[1].holders[SHM_CALLER].lock);
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        set_apart(&pairs[i], i);
        CU_ASSERT_EQUAL(pattern_send(pairs[i].caller, 50000), 50000);
        CU_ASSERT(i == 0 || pattern_take(pairs[i].listener, WINDOW) == 50000);
        pair_serve(pairs);
    }
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        holders += ring_of(pairs[i].caller) == SHM_FULL;
    CU_ASSERT(holders == 4 && ring_of(pairs[1].caller) == SHM_FULL);
    lock_release(&pairs[1].holders[SHM_CALLER].lock);
    CU_ASSERT_EQUAL(pattern_take(pairs[0].listener, WINDOW), 50000);
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        CU_ASSERT(carries(pairs[i].caller, pairs[i].listener, 700));
    close_all(pairs, COUNT_OF(pairs));
}

static void unread_bytes_outlive_their_writer_and_its_successors(void)
{
    for (int i = 0; i < 4; i++) {
        const size_t length = i / 2 ? 200 : 50000;
        struct pair first = pair_open(WINDOW);
        struct pair old = pair_add(&first);
        struct channel **const writer = i % 2 ? &old.caller : &old.listener;

        set_apart(&old, 7);
        shm_arena_ask(arena_of(&first, SHM_CALLER), 16 * WINDOW);
        pair_serve(&first);
        pattern_send(*writer, length);
        pair_destroy_end(writer);
        for (int turn = 0; turn < 3; turn++) {
            struct pair next = pair_add(&first);

            pair_keep_house(&first);
            CU_ASSERT(i % 2 ? carries(next.caller, next.listener, length)
                            : carries(next.listener, next.caller, length));
            pair_close(&next);
        }
        CU_ASSERT_EQUAL(pattern_take(i % 2 ? old.listener : old.caller, WINDOW), length);
        pair_close(&old);
        pair_keep_house(&first);
        CU_ASSERT(first.peers[0]->remains.length == 0 && first.peers[1]->remains.length == 0);
        pair_close(&first);
    }
}

/* A writer that is cut short must be told so, and woken. */
static void trickle(struct pair *pair)
{
    struct channel *const writer = pair->caller;

    for (int turn = 0; turn < 20; turn++) {
        const size_t accepted = pattern_send(writer, 50000);

        CU_ASSERT(accepted > 0 && accepted < 50000 && !writer->writable);

        const uint32_t pulse = *writer->pulse;

        writer->ops->listen(writer, CHANNEL_OUT, EAR_PULSE);
        CU_ASSERT_EQUAL(pattern_take(pair->listener, WINDOW), accepted);
        writer->ops->progress(writer, CHANNEL_OUT);
        CU_ASSERT(*writer->pulse != pulse && writer->writable);
    }
}

static void use_up_arena(const struct pair *pair)
{
    while (shm_arena_take(arena_of(pair, SHM_CALLER), SHM_SLOT) != 0)
        continue;
}

static void a_writer_gets_on_while_the_other_side_is_late_to_grow(void)
{
    struct pair pair = pair_open(WINDOW);

    use_up_arena(&pair);
    trickle(&pair);
    pair_serve_side(&pair, SHM_CALLER);
    CU_ASSERT(arena_of(&pair, SHM_CALLER)->mapped > arena_of(&pair, SHM_LISTENER)->mapped);
    trickle(&pair);

    struct pair more[SHM_SLOTS_PER_BLOCK];

    for (size_t i = 0; i < COUNT_OF(more); i++) {
        more[i] = pair_add(&pair);
        CU_ASSERT_EQUAL(!more[i].caller, i == COUNT_OF(more) - 1);
    }
    CU_ASSERT_TRUE(is_readable(pair.peers[SHM_LISTENER]->doorbell, 0));
    close_all(more, COUNT_OF(more));
    pair_serve_side(&pair, SHM_LISTENER);
    CU_ASSERT(carries(pair.caller, pair.listener, WINDOW));
    pair_close(&pair);
}

static void a_side_that_is_short_of_address_space_only_slows_the_other(void)
{
    struct pair pair = pair_open(WINDOW);
    struct rlimit limit;

    use_up_arena(&pair);
    trickle(&pair);
    pair_serve_side(&pair, SHM_CALLER);
    REQUIRE(getrlimit(RLIMIT_AS, &limit) == 0);
    REQUIRE(setrlimit(RLIMIT_AS, &(struct rlimit){0, limit.rlim_max}) == 0);
    pair_serve_side(&pair, SHM_LISTENER);
    REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);

    /* A user-mode emulator ignores the limit. */
    if (arena_of(&pair, SHM_LISTENER)->mapped == 2)
        trickle(&pair);
    pair_serve_side(&pair, SHM_LISTENER);
    CU_ASSERT(carries(pair.caller, pair.listener, WINDOW));
    pair_close(&pair);
}

static void a_bad_peer_cannot_have_more_mapped_than_its_channels_need(void)
{
    struct pair pair = pair_open(WINDOW);
    struct shm_arena *const arena = arena_of(&pair, SHM_CALLER);

    arena->header->wanted = arena->header->mapped[SHM_LISTENER] = UINT32_MAX;
    pair_serve_side(&pair, SHM_CALLER);
    CU_ASSERT(arena->mapped <= 5);
    for (int i = 0; i < 2 * SHM_MOST_CHANNELS; i++) {
        struct pair kept = pair_offer(&pair);

        if (kept.slot)
            pair_end(&kept, SHM_LISTENER)->stage = SHM_STAGE_OPEN;
        pair_close(&kept);
    }
    pair_serve_side(&pair, SHM_CALLER);
    CU_ASSERT(arena->mapped <= 5 && pair.peers[SHM_CALLER]->remains.length < SHM_MOST_CHANNELS);
    CU_ASSERT(carries(pair.caller, pair.listener, 100));
    pair_close(&pair);
}

SERVICE_MAIN(TEST(thousands_of_channels_share_a_few_mappings),
             TEST(a_block_of_slots_loses_its_memory_with_the_last_of_them),
             TEST(slots_numbers_and_rings_are_reused),
             TEST(an_offer_that_was_taken_back_is_not_taken_for_the_next),
             TEST(a_ring_widens_with_bytes_unread),
             TEST(an_idle_ring_is_given_back_and_loses_its_memory),
             TEST(only_a_drained_ring_is_taken_from_another_channel),
             TEST(unread_bytes_outlive_their_writer_and_its_successors),
             TEST(a_writer_gets_on_while_the_other_side_is_late_to_grow),
             TEST(a_side_that_is_short_of_address_space_only_slows_the_other),
             TEST(a_bad_peer_cannot_have_more_mapped_than_its_channels_need))
