#include "event/spin.h"

#include "base/clock.h"
#include "base/compiler.h"
#include "base/sys.h"
#include "config/config.h"

#include <sched.h>

#define TURNS_PER_CLOCK 32
#define GATHERING MICROSECOND

/* With both ends on one core every spin fails, and this keeps their cost near 1%. */
#define MOST_SKIPS 1023

/*
 * Two ends that each sleep before the other answers would never come to spin. So now and then one
 * outlasts the other's waking. That has paid only if the next answer comes in an ordinary spin.
 */
#define PROBE_FACTOR 5

/* After a wait of so many times `spin_us`, the next is unlikely to be short. */
#define LONG_WAIT_FACTOR 25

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
static __thread struct habit probing;
static __thread struct habit yielding;
static __thread struct habit making_way;
static __thread uint64_t slept_at; /* or 0, if the last wait has ended in its spin */
static __thread uint64_t yield_debt;
static __thread uint64_t yields_banned_until;

__thread unsigned spin_reads_in_a_row;
__thread bool spin_has_woken_peer;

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

static void note_success(struct habit *habit)
{
    if (habit->penalty > 0)
        habit->penalty -= habit->penalty / 8 + 1;
}

/* A habit takes dozens of waits to form, and a server may have hundreds of threads. */
static bool last_wait_was_long(void)
{
    return slept_at != 0 &&
           clock_now() - slept_at > LONG_WAIT_FACTOR * settings.spin_us * MICROSECOND;
}

static enum spin_kind choose_kind(void)
{
    const bool has_woken_peer = spin_has_woken_peer;

    spin_has_woken_peer = false;
    if (last_wait_was_long())
        return SPIN_NONE;
    if (is_worth_a_try(&spinning) && !has_woken_peer)
        return SPIN_PAUSING;
    if (has_woken_peer && is_worth_a_try(&probing)) {
        note_failure(&probing);
        return SPIN_PROBING;
    }
    return is_worth_a_try(&yielding) ? SPIN_YIELDING : SPIN_NONE;
}

static enum spin_kind usual_kind(void)
{
    const enum spin_kind kind = choose_kind();

    slept_at = kind == SPIN_NONE ? clock_now() : 0;
    return kind;
}

bool spin_begin(struct spin *spin, bool after_worker_send)
{
    *spin = (struct spin){0};
    if (settings.spin_us == 0)
        return false;

    const bool makes_way = UNLIKELY(after_worker_send) && is_worth_a_try(&making_way);

    spin->kind = makes_way ? SPIN_MAKING_WAY : usual_kind();
    return spin->kind != SPIN_NONE;
}

bool spin_begin_wide(struct spin *spin)
{
    const bool spins = spin_begin(spin, false);

    spin->is_wide = true;
    return spins;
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
    sys_sched_yield();

    const uint64_t now = clock_now();

    account_for_yield(now - before, now);
    return true;
}

/* A busy peer answers within the first turns, and a pause would only make it be seen later. */
static bool pause_turn(struct spin *spin, uint64_t deadline)
{
    if (spin->until != 0)
        cpu_relax();
    if (++spin->turns % TURNS_PER_CLOCK != 0 && !spin->is_wide)
        return true;

    const uint64_t now = clock_now();

    if (spin->until == 0)
        spin->until =
            now + settings.spin_us * MICROSECOND * (spin->kind == SPIN_PROBING ? PROBE_FACTOR : 1);
    if (now >= spin->until && spin->kind == SPIN_PAUSING)
        note_failure(&spinning);
    return now < spin->until && now < deadline;
}

static void make_way(struct spin *spin)
{
    const uint64_t before = clock_now();

    sys_sched_yield();
    spin->turns = 1;
    spin->was_absent = clock_now() - before > SLOW_YIELD;
}

bool spin_turn(struct spin *spin, uint64_t deadline)
{
    if (UNLIKELY(spin->kind == SPIN_MAKING_WAY)) {
        if (spin->turns == 0) {
            make_way(spin);
            return true;
        }
        /* Nothing has come meanwhile, so a long yield can have delayed only the time-out. */
        (spin->was_absent && clock_now() >= deadline ? note_failure : note_success)(&making_way);
        *spin = (struct spin){.kind = usual_kind()};
    }
    if (LIKELY(spin->kind == SPIN_PAUSING || spin->kind == SPIN_PROBING)
            ? pause_turn(spin, deadline)
            : spin->kind == SPIN_YIELDING && yield_turn(spin, deadline))
        return true;
    spin->kind = SPIN_NONE;
    slept_at = clock_now();
    return false;
}

void spin_end(struct spin *spin)
{
    if (spin->kind == SPIN_PAUSING) {
        note_success(&spinning);
        note_success(&probing);
        probing.skips = (unsigned)min_size(probing.skips, probing.penalty);
    } else if (spin->kind == SPIN_YIELDING) {
        note_success(&yielding);
    } else if (spin->kind == SPIN_MAKING_WAY) {
        (spin->was_absent ? note_failure : note_success)(&making_way);
    }
    spin->kind = SPIN_NONE;
}

void spin_let_writes_gather(void)
{
    if (spinning.skips > 0 || settings.spin_us == 0)
        return;
    for (const uint64_t until = clock_now() + GATHERING; clock_now() < until;)
        cpu_relax();
}
