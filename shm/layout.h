/*
 * The pages that two processes share: a header, and then blocks, which are the channels' slots and
 * the rings that they borrow. Both are on one host, so fields are in its byte order. Any change
 * here needs a new SHM_VERSION.
 */
#pragma once

#include "link/channel.h"

#include <stdatomic.h>
#include <stdint.h>

#define SHM_WINDOW_MIN (UINT32_C(1) << 12)
#define SHM_WINDOW_MAX (UINT32_C(1) << 28)
#define SHM_RECENT_SIZE ((size_t)40)

#define SHM_BLOCK_UNIT ((size_t)4096) /* in which blocks are numbered */
#define SHM_SLOTS_PER_BLOCK 8         /* a channel's number tells which of them it has */
#define SHM_SMALL_RING ((size_t)256)
#define SHM_MEDIUM_RING ((size_t)32 * 1024)

#define SHM_MOST_CHANNELS 16384
#define SHM_EARS 32
#define SHM_FIRST_LANE 3 /* the ears below it are link/lane.h's */

/* Processors fetch cache lines in pairs, so what is written apart lies two lines apart. */
#define SHM_APART _Alignas(2 * CACHE_LINE)

enum shm_side {
    SHM_CALLER,
    SHM_LISTENER,
};

/* What a block is. A small ring lies in its channel's slot. */
enum shm_kind {
    SHM_SLOT,
    SHM_MEDIUM,
    SHM_FULL,
    SHM_KINDS,
};

/* The one line that a waiting reader polls. A small message crosses in it alone. */
struct shm_head {
    /*
     * The low half is the offset sent so far, modulo 2^32. The high half is how many of the last
     * bytes `recent` repeats; it is 0 while `recent` changes.
     */
    _Atomic uint64_t mark;
    _Atomic uint64_t acknowledged; /* this end's `consumed`, as it was at its last send */

    /* The high half names the ring, by shm_ring_name(). The low half is an offset at its start. */
    _Atomic uint64_t place;
    char recent[SHM_RECENT_SIZE];
};

struct shm_message {
    _Atomic uint64_t value[3];
};

#define SHM_NEWS_GONE UINT32_C(1)
#define SHM_NEWS_MESSAGE UINT32_C(2)

/* How far an end is from done with its slot. The listener's starts as the offer's ticket. */
enum {
    SHM_STAGE_OPEN,
    SHM_STAGE_LEFT, /* it reads the other's ring no more */
    SHM_STAGE_DONE, /* nor the slot */
    SHM_FIRST_TICKET,
};

enum shm_event {
    SHM_INPUT,
    SHM_ROOM,
};

/*
 * What one end writes. The other end only clears `armed`, and adds to `pulse`. Control messages
 * are rare, so they fill the gaps between what must lie apart.
 */
struct shm_end {
    SHM_APART struct shm_head head;
    struct shm_message even_messages[CONTROL_BACKLOG / 2];

    /* Written at every receive, but read only when the writer runs short of room. */
    SHM_APART _Atomic uint64_t consumed;
    struct shm_message odd_messages[CONTROL_BACKLOG / 2];
    _Atomic uint8_t message_types[CONTROL_BACKLOG];

    /* Read at every call, but written only around a sleep, a message or the end. */
    _Atomic uint32_t news;     /* SHM_NEWS_MESSAGE for each message, plus SHM_NEWS_GONE */
    _Atomic uint32_t armed[2]; /* ears, by enum shm_event */
    _Atomic uint32_t pulse;
    _Atomic uint32_t stage;
};

struct shm_slot {
    struct shm_end ends[2]; /* by enum shm_side, as are the rings */
    char rings[2][SHM_SMALL_RING];
};

#define SHM_READY_WORDS (SHM_MOST_CHANNELS / 64)

/* One ear's list of channels that have news. */
struct shm_board {
    SHM_APART _Atomic uint64_t is_armed;
    _Atomic uint64_t summary[SHM_READY_WORDS / 64]; /* a bit for each word of `ready` */
    _Atomic uint64_t ready[SHM_READY_WORDS];        /* a bit for each channel */
};

struct shm_header {
    _Atomic uint64_t used;      /* bytes of the file that blocks have been cut from */
    _Atomic uint32_t wanted;    /* segments */
    _Atomic uint32_t mapped[2]; /* likewise, by side */
    _Atomic uint32_t relays[2]; /* lanes that the side must ring itself */
    struct shm_board boards[SHM_EARS][2];
};

_Static_assert(sizeof(struct shm_head) == CACHE_LINE, "a small message is one cache line");
_Static_assert(offsetof(struct shm_end, news) >=
                   offsetof(struct shm_end, consumed) + 2 * CACHE_LINE,
               "they lie apart");
_Static_assert(SHM_SLOTS_PER_BLOCK * sizeof(struct shm_slot) == 3 * SHM_BLOCK_UNIT,
               "slots fill their block");
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "two processes cannot share libatomic's locks");

/*
 * A full ring is four times the power of two that holds `window`. By the time that a stream comes
 * round to a line again, the reader's core has mostly let go of it, which about doubles the speed.
 */
static inline size_t shm_block_size(enum shm_kind kind, uint32_t window)
{
    const size_t full = (size_t)4 << (32 - __builtin_clz(window - 1));

    if (kind != SHM_FULL)
        return kind == SHM_SLOT ? SHM_SLOTS_PER_BLOCK * sizeof(struct shm_slot) : SHM_MEDIUM_RING;
    return full > SHM_MEDIUM_RING ? full : 2 * SHM_MEDIUM_RING;
}

/* 0 is the small ring. */
static inline uint32_t shm_ring_name(enum shm_kind kind, uint32_t block)
{
    return block << 2 | kind;
}

static inline enum shm_kind shm_kind_of(uint32_t name)
{
    return (enum shm_kind)(name & 3);
}

static inline uint32_t shm_block_of(uint32_t name)
{
    return name >> 2;
}
