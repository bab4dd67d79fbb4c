#include "stream/spin.h"

#include "base/clock.h"
#include "base/compiler.h"
#include "config/config.h"

#include <sched.h>

#define TURNS_PER_CLOCK 32
#define GATHERING MICROSECOND

/* With both ends on one core every spin fails, and this keeps their cost near 1%. */
#define MOST_SKIPS 1023

#define MOST_YIELDS 3

/*
 * A yield may hand the core to a stranger for a whole time slice, where a sleeper would have been
 * woken at once. Slow yields therefore run up a debt, which each quick one pays off by about what a
 * sleep costs. Past the limit, the thread makes none for so many times as long as the last took.
 */
#define SLOW_YIELD (200 * MICROSECOND)
#define YIELD_SAVING (20 * MICROSECOND)
#define MOST_YIELD_DEBT (20 * MILLISECOND)
#define YIELD_BAN_FACTOR 50
#define LONGEST_YIELD_BAN SECOND

/* Each failure doubles the waits that go without a try, and successes wear that down. */
struct habit {
    unsigned penalty;
    unsigned skips;
};

static __thread struct habit spinning;
static __thread struct habit yielding;
static __thread uint64_t yield_debt;
static __thread uint64_t yields_banned_until;

__thread unsigned spin_reads_in_a_row;

static bool is_worth_a_try(struct habit *habit)
{
    if (habit->skips == 0)
        return true;
    habit->skips--;
    return false;
}

static void note_failure(struct habit *habit)
{
    habit->skips = habit->penalty;
    habit->penalty = habit->penalty < MOST_SKIPS / 2 ? 2 * habit->penalty + 1 : MOST_SKIPS;
}

bool spin_begin(struct spin *spin)
{
    *spin = (struct spin){0};
    if (settings.spin_us == 0)
        return false;
    spin->yields = !is_worth_a_try(&spinning);
    spin->running = !spin->yields || is_worth_a_try(&yielding);
    return spin->running;
}

static void account_for_yield(uint64_t took, uint64_t now)
{
    if (took <= SLOW_YIELD) {
        yield_debt -= clock_earlier(yield_debt, YIELD_SAVING);
        return;
    }
    yield_debt = clock_earlier(yield_debt + took, MOST_YIELD_DEBT);
    if (yield_debt == MOST_YIELD_DEBT)
        yields_banned_until = now + clock_earlier(took * YIELD_BAN_FACTOR, LONGEST_YIELD_BAN);
}

static bool yield_turn(struct spin *spin, uint64_t deadline)
{
    if (++spin->turns > MOST_YIELDS) {
        note_failure(&yielding);
        return false;
    }

    const uint64_t before = clock_now();

    if (before < yields_banned_until || before >= deadline)
        return false;
    sched_yield();

    const uint64_t now = clock_now();

    account_for_yield(now - before, now);
    return true;
}

bool spin_turn(struct spin *spin, uint64_t deadline)
{
    if (UNLIKELY(spin->yields)) {
        spin->running = yield_turn(spin, deadline);
        return spin->running;
    }
    cpu_relax();
    if (++spin->turns % TURNS_PER_CLOCK != 0)
        return true;

    const uint64_t now = clock_now();

    if (spin->until == 0)
        spin->until = now + settings.spin_us * MICROSECOND;
    if (now >= spin->until)
        note_failure(&spinning);
    spin->running = now < spin->until && now < deadline;
    return spin->running;
}

void spin_end(struct spin *spin)
{
    struct habit *const habit = spin->yields ? &yielding : &spinning;

    if (spin->running && habit->penalty > 0)
        habit->penalty -= habit->penalty / 8 + 1;
    spin->running = false;
}

void spin_let_writes_gather(void)
{
    if (spinning.skips > 0 || settings.spin_us == 0)
        return;
    for (const uint64_t until = clock_now() + GATHERING; clock_now() < until;)
        cpu_relax();
}
