/* The process's mappings, as the kernel has them now. It needs PROCMAP_QUERY, from Linux 6.11. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whole pages. */
struct span {
    uintptr_t start;
    uintptr_t end;
};

struct mapping {
    struct span span;
    bool is_private_anonymous;
    bool is_writable;
};

static inline bool span_covers(struct span outer, struct span inner)
{
    return outer.start <= inner.start && inner.end <= outer.end;
}

static inline void *span_base(struct span span)
{
    return (void *)span.start; /* NOLINT(performance-no-int-to-ptr) */
}

static inline uintptr_t span_length(struct span span)
{
    return span.end - span.start;
}

/* The descriptor that the others need, or -1. */
int mapping_open(void);

/* The mapping that holds `address`, or else the next. errno is ENOTTY if the kernel is too old. */
bool mapping_find(int maps, uintptr_t address, struct mapping *found);

/*
 * Widens a mapping to all the private anonymous ones that it touches, which the kernel may yet
 * merge with it. False if they are too many or too large to walk quickly.
 */
bool mapping_widen(int maps, struct span *span);

/* Visits each private anonymous mapping that reaches into `span`, whole. */
void mapping_each(int maps, struct span span, void (*visit)(struct span whole));
