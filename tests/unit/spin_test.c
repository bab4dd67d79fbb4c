/* When a thread makes way for a software device's worker. No yield here reaches the kernel. */
#include "base/clock.h"
#include "link/worker.h"
#include "stream/spin.h"
#include "tests/unit/unit.h"

#include <sched.h>

#define WAITS 100

static unsigned yields;

/* As if another thread had had the core for a while. */
int sched_yield(void)
{
    for (const uint64_t until = clock_now() + MILLISECOND; clock_now() < until;)
        continue;
    yields++;
    return 0;
}

/* A wait whose answer comes after `turns`. Returns the yields that it made. */
static unsigned wait_for(unsigned turns, bool after_post)
{
    const unsigned before = yields;
    struct spin spin;

    worker_may_need_core |= after_post;
    CU_ASSERT_FATAL(spin_begin(&spin));
    for (unsigned i = 0; i < turns; i++)
        CU_ASSERT_FATAL(spin_turn(&spin, NEVER));
    spin_end(&spin);
    return yields - before;
}

static void only_the_first_wait_after_a_post_yields(void)
{
    CU_ASSERT_EQUAL(wait_for(3, false), 0);
    CU_ASSERT_EQUAL(wait_for(3, true), 1);
    CU_ASSERT_EQUAL(wait_for(3, false), 0);
}

static void slow_yields_that_delay_nothing_go_on(void)
{
    for (int i = 0; i < WAITS; i++)
        CU_ASSERT_EQUAL(wait_for(2, true), 1);
}

static void slow_yields_that_keep_an_answer_waiting_become_rare(void)
{
    unsigned made = 0;

    for (int i = 0; i < WAITS; i++)
        made += wait_for(1, true);
    CU_ASSERT_EQUAL(made, 7); /* with 0, 1, 3, 7, 15 and 31 waits between them */
}

UNIT_MAIN(TEST(only_the_first_wait_after_a_post_yields), TEST(slow_yields_that_delay_nothing_go_on),
          TEST(slow_yields_that_keep_an_answer_waiting_become_rare))
