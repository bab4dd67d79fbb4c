/* How long a writer waits for the reader of an advert. It has no clock: times are passed in. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum pace_stage {
    PACE_OFFERED,
    PACE_WITHDRAWN,    /* the peer's card has yet to acknowledge that */
    PACE_ACKNOWLEDGED, /* only the peer's process is awaited */
};

struct pace {
    /* What the channel's transfers have been taking. */
    uint64_t fetch_time;
    uint64_t round_trip;

    /* Of the open advert. */
    enum pace_stage stage;
    uint64_t moved_at; /* when it was made, or last fetched from */
    uint64_t withdrawn_at;
    uint64_t checked_at;
    uint64_t waited_for; /* since the acknowledgement */
    uint64_t silent_for;
    uint32_t heard;
};

void pace_offered(struct pace *pace, uint64_t now);
void pace_fetched(struct pace *pace, uint64_t now);
void pace_withdrawn(struct pace *pace, uint64_t now);
void pace_declined(struct pace *pace, uint64_t now);

/* When an advert that is still offered is to be withdrawn, or a withdrawal to be checked. */
uint64_t pace_next(const struct pace *pace);

/*
 * Checks a withdrawal, and returns false if the reader is to be given up. `heard` counts the
 * messages from its process, and `acknowledged` says that its card has all of ours.
 */
bool pace_check(struct pace *pace, uint64_t now, uint32_t heard, bool acknowledged);
