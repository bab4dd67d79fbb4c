/* Spins before sleeping for as long as that has been paying off for this thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct spin {
    uint64_t until; /* 0 until the clock has been read */
    unsigned turns;
    bool running;
};

/* False if this wait should go straight to sleep. */
bool spin_begin(struct spin *spin);

/* One turn. False, and counted as a failure unless `deadline` was the cause, when time is up. */
bool spin_turn(struct spin *spin, uint64_t deadline);

/* What the thread waited for has come. */
void spin_end(struct spin *spin);
