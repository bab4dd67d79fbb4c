/* When zero copy is judged to pay, and how soon a way that fails is tried again. */
#include "base/clock.h"
#include "tests/unit/unit.h"
#include "zcopy/cost.h"
#include "zcopy/retry.h"

#define MIB ((size_t)1 << 20)
#define COPY_TIME (100 * MICROSECOND)

static struct cost timed(void)
{
    struct cost cost = {0};

    cost_note_copy(&cost, MIB, COPY_TIME);
    return cost;
}

/* Of 10,000 writes of a mebibyte, each of which takes so long to register. */
static unsigned count_zero_copies(struct cost *cost, uint64_t registration)
{
    unsigned count = 0;

    for (int i = 0; i < 10000; i++) {
        if (cost->is_barred) {
            cost_note_copy(cost, MIB, COPY_TIME);
            continue;
        }
        cost_note_registration(cost, registration);
        cost_note_moved(cost, MIB);
        count++;
    }
    return count;
}

static void registering_that_is_cheaper_than_copying_goes_on(void)
{
    struct cost cost = timed();

    CU_ASSERT_EQUAL(count_zero_copies(&cost, COPY_TIME * 9 / 10), 10000);
}

static void registering_that_is_dearer_is_only_tried_now_and_then(void)
{
    struct cost cost = timed();
    const unsigned count = count_zero_copies(&cost, 2 * COPY_TIME);

    CU_ASSERT(count > 50 && count < 10000 / 32);
    CU_ASSERT(count_zero_copies(&cost, 0) > 9700);
}

static void a_ring_of_buffers_may_be_registered_once(void)
{
    struct cost cost = timed();

    for (int i = 0; i < 8; i++) {
        cost_note_registration(&cost, 2 * COPY_TIME);
        cost_note_moved(&cost, MIB);
    }
    CU_ASSERT_EQUAL(count_zero_copies(&cost, 0), 10000);
    CU_ASSERT_EQUAL(cost.debt, 0);
}

static void one_delay_decides_nothing(void)
{
    struct cost cost = timed();

    cost_note_registration(&cost, UINT64_MAX);
    cost_note_copy(&cost, MIB, UINT64_MAX);
    CU_ASSERT(!cost.is_barred && cost.copy_time < COPY_TIME * 5 / 4);
}

static void a_first_copy_that_was_delayed_is_outgrown(void)
{
    struct cost cost = {0};

    cost_note_copy(&cost, COST_LEAST_SAMPLE, SECOND);
    for (int i = 0; i < 100; i++)
        cost_note_copy(&cost, MIB, COPY_TIME);
    CU_ASSERT(cost.copy_time >= COPY_TIME && cost.copy_time < COPY_TIME * 11 / 10);
}

/* While zero copy seems to pay, few copies are made that could correct it. */
static void a_delayed_first_copy_is_outgrown_soon(void)
{
    struct cost cost = {0};

    cost_note_copy(&cost, MIB, 400 * COPY_TIME);
    for (int i = 0; i < 12; i++)
        cost_note_copy(&cost, MIB, COPY_TIME);
    CU_ASSERT(cost.copy_time >= COPY_TIME && cost.copy_time < 2 * COPY_TIME);
}

static void guesses_last_only_until_a_copy_has_been_timed(void)
{
    struct cost cost = {0};

    for (int i = 0; i < 100; i++)
        cost_note_registration(&cost, 1);
    cost_note_copy(&cost, MIB, 0);
    CU_ASSERT(cost.is_barred);
    cost_note_copy(&cost, MIB, COPY_TIME);
    CU_ASSERT(!cost.is_barred && cost.debt == 0);
}

static void a_round_trip_counts_against_the_time_of_a_copy(void)
{
    struct cost cost = {0};

    CU_ASSERT(cost_hides_round_trip(&cost, 10 * MICROSECOND));
    CU_ASSERT_FALSE(cost_hides_round_trip(&cost, MILLISECOND));
    cost_note_copy(&cost, MIB, MILLISECOND);
    CU_ASSERT(cost_hides_round_trip(&cost, MILLISECOND));
}

static void a_way_that_always_fails_is_tried_once_in_64(void)
{
    struct retry retry = {0};

    retry_later(&retry, 0, MIB);
    CU_ASSERT_EQUAL(retry.from, MIB);
    for (int i = 0; i < 100; i++)
        retry_later(&retry, 0, MIB);
    CU_ASSERT_EQUAL(retry.from, 64 * MIB);
}

UNIT_MAIN(TEST(registering_that_is_cheaper_than_copying_goes_on),
          TEST(registering_that_is_dearer_is_only_tried_now_and_then),
          TEST(a_ring_of_buffers_may_be_registered_once), TEST(one_delay_decides_nothing),
          TEST(a_first_copy_that_was_delayed_is_outgrown),
          TEST(a_delayed_first_copy_is_outgrown_soon),
          TEST(guesses_last_only_until_a_copy_has_been_timed),
          TEST(a_round_trip_counts_against_the_time_of_a_copy),
          TEST(a_way_that_always_fails_is_tried_once_in_64))
