/*
 * Registrations without a card. They are io_uring's fixed buffers, which pin pages just as a card's
 * driver does, and through which one can read what a card would send.
 */
#pragma once

#include "zcopy/cache.h"

#include <stdatomic.h>

#define PAGE ((size_t)getpagesize())
#define BUFFER (16 * PAGE)

struct pins {
    struct cache cache;
    _Atomic size_t enrolled; /* calls that succeeded */
    _Atomic size_t bytes;    /* that are pinned now */
    size_t longest;          /* a longer registration fails, unless this is 0 */
};

void *pins_enrol(struct cache *cache, void *base, size_t length, unsigned access, bool is_kept);
void pins_drop(struct cache *cache, void *region, size_t length);

#define PINS                               \
    {                                      \
        .cache = { pins_enrol, pins_drop } \
    }

enum outcome {
    HIT,
    MISS,
    FAILED,
    STALE
};

/* One call's use of a buffer: takes it, compares what a card would read with it, and gives it. */
enum outcome pins_use(struct pins *pins, char *base, size_t length);

/* Whether the entry's pages hold what the program sees at `base`. */
bool pins_show(const struct cached *entry, const char *base, size_t length);

/* madvise() by io_uring, once something has been registered. */
bool pins_advise(const char *base, size_t length, int advice);

/* Uses the buffer until that is a hit. False if it is ever stale, or after ten seconds. */
bool pins_warm(struct pins *pins, char *base, size_t length);

/* Clears the cache. Whether nothing stays: no pin, thread or descriptor. */
bool pins_finish(struct pins *pins);

/* Gives each page bytes that no page has had. */
void pins_fill(char *base, size_t length);

/* Filled private memory, with free addresses after it and no neighbour to merge with. */
char *pins_map(size_t length);

/* Removes all that is, or has come to be, in the place that pins_map() gave. */
void pins_unmap(char *base);

/* Runs `work` in a forked child that has forgotten its parent's cache. Returns its answer. */
bool pins_in_child(bool (*work)(void));
