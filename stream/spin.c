#include "stream/spin.h"

#include "base/clock.h"
#include "base/compiler.h"
#include "config/config.h"

#define TURNS_PER_CLOCK 32
#define GATHERING MICROSECOND

/* With both ends on one core every spin fails, and this keeps their cost near 1%. */
#define MOST_SKIPS 1023

/* Each failure doubles the waits that go without a spin, and successes wear that down. */
static __thread unsigned penalty;
static __thread unsigned skips;

__thread unsigned spin_reads_in_a_row;

bool spin_begin(struct spin *spin)
{
    *spin = (struct spin){.running = skips == 0 && settings.spin_us > 0};
    if (skips > 0)
        skips--;
    return spin->running;
}

bool spin_turn(struct spin *spin, uint64_t deadline)
{
    cpu_relax();
    if (++spin->turns % TURNS_PER_CLOCK != 0)
        return true;

    const uint64_t now = clock_now();

    if (spin->until == 0)
        spin->until = now + settings.spin_us * MICROSECOND;
    if (now >= spin->until) {
        skips = penalty;
        penalty = penalty < MOST_SKIPS / 2 ? 2 * penalty + 1 : MOST_SKIPS;
    }
    spin->running = now < spin->until && now < deadline;
    return spin->running;
}

void spin_end(struct spin *spin)
{
    if (spin->running && penalty > 0)
        penalty -= penalty / 8 + 1;
    spin->running = false;
}

void spin_let_writes_gather(void)
{
    if (skips > 0 || settings.spin_us == 0)
        return;
    for (const uint64_t until = clock_now() + GATHERING; clock_now() < until;)
        cpu_relax();
}
