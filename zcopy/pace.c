#include "zcopy/pace.h"

#include "base/clock.h"
#include "config/config.h"

/* So many times the usual is too long. */
#define MARGIN 4

#define OFFER_MAX (200 * MILLISECOND)
#define SILENCE_MIN (200 * MILLISECOND)
#define CHECK_PERIOD (10 * MILLISECOND)

/* A reader that shows signs of life must still finish, and cannot stretch its time without end. */
#define ANSWER_MIN (1500 * MILLISECOND)
#define SAMPLE_MAX SECOND

/* It rises at once, so that a slow link costs one withdrawal and not several. */
static void learn(uint64_t *usual, uint64_t sample)
{
    sample = clock_earlier(sample, SAMPLE_MAX);
    *usual = sample > *usual ? sample : (3 * *usual + sample) / 4;
}

void pace_offered(struct pace *pace, uint64_t now)
{
    *pace = (struct pace){
        .fetch_time = pace->fetch_time, .round_trip = pace->round_trip, .moved_at = now};
}

void pace_fetched(struct pace *pace, uint64_t now)
{
    learn(&pace->fetch_time, now - pace->moved_at);
    pace->moved_at = now;
}

void pace_withdrawn(struct pace *pace, uint64_t now)
{
    pace->stage = PACE_WITHDRAWN;
    pace->withdrawn_at = now;
    pace->checked_at = now;
}

/* An answer that had to wait for a fetch says nothing of a round trip. */
void pace_declined(struct pace *pace, uint64_t now)
{
    if (pace->stage != PACE_OFFERED && pace->moved_at <= pace->withdrawn_at)
        learn(&pace->round_trip, now - pace->withdrawn_at);
}

uint64_t pace_next(const struct pace *pace)
{
    const uint64_t usual = clock_later(pace->fetch_time, pace->round_trip);
    const uint64_t patience = clock_later(settings.stall_timeout_ms * MILLISECOND, MARGIN * usual);

    if (pace->stage != PACE_OFFERED)
        return pace->checked_at + CHECK_PERIOD;
    return pace->moved_at + clock_earlier(patience, OFFER_MAX);
}

bool pace_check(struct pace *pace, uint64_t now, uint32_t heard, bool acknowledged)
{
    /* Time for which this process or its machine did not run is not held against the reader. */
    const uint64_t elapsed = clock_earlier(now - pace->checked_at, 4 * CHECK_PERIOD);

    if (pace->stage == PACE_ACKNOWLEDGED) {
        pace->waited_for += elapsed;
        pace->silent_for = heard == pace->heard ? pace->silent_for + elapsed : 0;
    } else if (acknowledged) {
        pace->stage = PACE_ACKNOWLEDGED;
    }
    pace->heard = heard;
    pace->checked_at = now;
    return pace->silent_for < clock_later(SILENCE_MIN, MARGIN * pace->round_trip) &&
           pace->waited_for <
               clock_later(ANSWER_MIN, MARGIN * clock_later(pace->fetch_time, pace->round_trip));
}
