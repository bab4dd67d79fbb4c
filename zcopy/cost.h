/*
 * Whether zero copy pays in one direction of a channel. Registering runs up a debt, counted in the
 * bytes that could have been copied in that time, and bytes that move without a copy pay it off.
 * It has no clock: times are passed in.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A shorter copy is not worth reading the clock for. */
#define COST_LEAST_SAMPLE ((size_t)16 << 10)

struct cost {
    uint32_t copy_time; /* for a mebibyte, in nanoseconds; 0 until one has been timed */
    uint32_t debt;
    bool is_barred; /* until copies have run enough of the debt down */
};

/* A registration that the cache has served costs nothing. */
void cost_note_registration(struct cost *cost, uint64_t elapsed);
void cost_note_moved(struct cost *cost, size_t bytes);

/* `elapsed` is 0 for a copy that was not timed. */
void cost_note_copy(struct cost *cost, size_t bytes, uint64_t elapsed);

/* Whether a transfer that took so long has mostly waited for the reader's program. */
bool cost_is_tardy(const struct cost *cost, size_t bytes, uint64_t elapsed, uint64_t round_trip);

/* Each transfer waits for a round trip or two, which copies on a long link do not. */
bool cost_hides_round_trip(const struct cost *cost, uint64_t round_trip);
