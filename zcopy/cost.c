#include "zcopy/cost.h"

#include "base/clock.h"
#include "base/compiler.h"

#define MEBI (UINT64_C(1) << 20)

/* Enough to register a ring of buffers before any of them is used again. */
#define MOST_DEBT (16 * MEBI)

/* No single delay, such as the loss of a core, can end zero copy. */
#define MOST_CHARGE (MOST_DEBT / 8)

/* So a program whose buffers never pay loses a sixty-fourth, in tries that find out if they do. */
#define FORGIVEN_SHARE 64
#define DEBT_TO_RESUME (MOST_DEBT - 2 * MOST_CHARGE)

/* At 10 GB/s. */
#define USUAL_COPY_TIME (100 * MICROSECOND)

/* A delay only ever lengthens a copy, so one that is far quicker shows that the others had one. */
#define MOST_OVERESTIMATE 4

#define MOST_ROUND_TRIP_COPIES 2

/* Enough for a link that is far slower than memory, and for a reader that has to be woken. */
#define TARDY_COPIES 64
#define TARDY_ROUND_TRIPS 16
#define TARDY_LEAST MILLISECOND

static uint64_t copy_time_of(const struct cost *cost)
{
    return cost->copy_time ? cost->copy_time : USUAL_COPY_TIME;
}

void cost_note_registration(struct cost *cost, uint64_t elapsed)
{
    const uint64_t charge =
        cost->copy_time ? clock_earlier(elapsed, SECOND) * MEBI / cost->copy_time : MOST_CHARGE;

    cost->debt = (uint32_t)min_size(cost->debt + min_size(charge, MOST_CHARGE), MOST_DEBT);
    cost->is_barred |= cost->debt == MOST_DEBT;
}

void cost_note_moved(struct cost *cost, size_t bytes)
{
    cost->debt -= (uint32_t)min_size(cost->debt, bytes);
    cost->is_barred &= cost->debt > DEBT_TO_RESUME;
}

/* What was charged before any copy had been timed was a guess, and is forgotten. */
void cost_note_copy(struct cost *cost, size_t bytes, uint64_t elapsed)
{
    const uint64_t sample =
        clock_earlier(1 + clock_earlier(elapsed, SECOND) * MEBI / bytes, SECOND);
    const uint64_t usual = clock_earlier(cost->copy_time, MOST_OVERESTIMATE * sample);

    if (elapsed > 0 && usual == 0)
        *cost = (struct cost){.copy_time = (uint32_t)sample};
    else if (elapsed > 0)
        cost->copy_time = (uint32_t)((7 * usual + clock_earlier(sample, 2 * usual)) / 8 + 1);
    cost_note_moved(cost, bytes / FORGIVEN_SHARE);
}

bool cost_is_tardy(const struct cost *cost, size_t bytes, uint64_t elapsed, uint64_t round_trip)
{
    return elapsed > TARDY_LEAST + TARDY_ROUND_TRIPS * round_trip +
                         TARDY_COPIES * copy_time_of(cost) * bytes / MEBI;
}

bool cost_hides_round_trip(const struct cost *cost, uint64_t round_trip)
{
    return round_trip <= MOST_ROUND_TRIP_COPIES * copy_time_of(cost);
}
