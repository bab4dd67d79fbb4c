/*
 * The shared pages: a control block, then one ring for each direction. Both ends are on one host,
 * so fields are in its byte order. Any change here needs a new SHM_VERSION.
 */
#pragma once

#include "link/link.h"

#include <stdatomic.h>
#include <stdint.h>

#define SHM_CONTROL_SIZE 4096
#define SHM_WINDOW_MIN (UINT32_C(1) << 12)
#define SHM_WINDOW_MAX (UINT32_C(1) << 28)
#define SHM_RECENT_SIZE ((size_t)44)

/* Processors fetch cache lines in pairs, so what is written apart lies two lines apart. */
#define SHM_APART _Alignas(2 * CACHE_LINE)

enum shm_side {
    SHM_CALLER,
    SHM_LISTENER,
};

/* The one line that a waiting reader polls. A small message crosses in it alone. */
struct shm_head {
    /*
     * The low half is the offset sent so far, modulo 2^32. The high half is how many of the last
     * bytes `recent` repeats; it is 0 while `recent` changes.
     */
    _Atomic uint64_t mark;
    _Atomic uint64_t acknowledged; /* this end's `consumed`, as it was at its last send */
    _Atomic uint32_t origin;       /* an offset that lies at the ring's start; moves when empty */
    char recent[SHM_RECENT_SIZE];
};

struct shm_note {
    _Atomic uint64_t type;
    _Atomic uint64_t value[3];
};

#define SHM_NEWS_GONE UINT32_C(1)
#define SHM_NEWS_NOTE UINT32_C(2)

/* What one end writes. The other end writes only `armed`, to clear it. */
struct shm_end {
    SHM_APART struct shm_head head;

    /* Written at every receive, but read only when the writer runs short of room. */
    SHM_APART _Atomic uint64_t consumed;

    /* Read at every call, but written only around a sleep, a note or the end. */
    SHM_APART _Atomic uint32_t news; /* SHM_NEWS_NOTE for each note posted, plus SHM_NEWS_GONE */
    _Atomic uint32_t armed;          /* LINK_IN and LINK_OUT */

    SHM_APART struct shm_note notes[LINK_NOTES_MAX];
};

struct shm_control {
    struct shm_end ends[2]; /* by enum shm_side, as are the rings */
};

_Static_assert(sizeof(struct shm_head) == CACHE_LINE, "a small message is one cache line");
_Static_assert(sizeof(struct shm_control) <= SHM_CONTROL_SIZE, "the rings follow");
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "two processes cannot share libatomic's locks");

/*
 * Four times the power of two that holds `window`. By the time that a stream comes round to a line
 * again, the reader's core has mostly let go of it, which about doubles the speed.
 */
static inline size_t shm_ring_size(uint32_t window)
{
    return (size_t)4 << (32 - __builtin_clz(window - 1));
}

static inline size_t shm_region_size(uint32_t window)
{
    return SHM_CONTROL_SIZE + 2 * shm_ring_size(window);
}
