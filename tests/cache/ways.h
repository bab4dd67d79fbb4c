/* The ways to change what lies at a buffer's address. Each leaves it mapped and writable. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define HUGE_PAGE ((size_t)2 << 20)

struct way {
    const char *name;
    /* `spare` is filled memory of the same length, which it may use up. False if a call failed. */
    bool (*change)(char *base, size_t length, char *spare);
    bool is_silent; /* it drops pages with no event */
};

extern const struct way ways[];
extern const size_t way_count;

bool ways_map_at(char *base, size_t length, int flags);

/* pins_fill(), by another process that shares the memory, so that this one counts no fault. */
bool ways_fill_unseen(char *base, size_t length);
