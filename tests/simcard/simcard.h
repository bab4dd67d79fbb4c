/*
 * A simulated RDMA card, which stands in for libibverbs and librdmacm within one process. It holds
 * its user to the rules that real cards have and the soft devices hide, and aborts, naming the
 * rule, when one is broken. There are two devices on one cable: the lowest bit of an address picks
 * one. A forked child must not use it.
 *
 * Left alone it is a RoCE card with no delay, on which posting and polling make no system call
 * unless an armed queue must be woken. SIMCARD_COUNTERS=FILE appends the counters, as a line of
 * JSON, at exit. SIMCARD_BANDWIDTH (bit/s), SIMCARD_ROUND_TRIP_US and SIMCARD_REGISTRATION_COST=1
 * change the defaults of the settings of those names.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIMCARD_VECTORS 4 /* for completions, on each device */

enum simcard_cut {
    SIMCARD_NO_CUT,
    SIMCARD_KILL,    /* both ends of every connection learn at once that it is dead */
    SIMCARD_SILENCE, /* every packet is lost from now on */
    SIMCARD_ONE_WAY, /* those from one device are, acknowledgements too */
    SIMCARD_REMOVAL, /* one device vanishes and flushes nothing */
    SIMCARD_CUT_KINDS
};

/* Where one vendor's card departs from the verbs. card/profiles.c says whose does. */
enum simcard_quirk {
    SIMCARD_SPACES_INLINE_PIECES = 1 << 0, /* each starts 16 bytes after the start of the last */
    SIMCARD_SPOILS_PUSHES = 1 << 1,        /* a lone inline Send on an idle queue arrives damaged */
    SIMCARD_INLINES_FIRST_PIECE = 1 << 2,  /* and drops the rest */
    SIMCARD_IGNORES_INLINE = 1 << 3,       /* it grants the room, but reads the buffer later */
    SIMCARD_CHOKES_ON_SOLICITED = 1 << 4,  /* the poll that finds such a message fails */
    SIMCARD_ARMS_FOR_ALL_ONLY = 1 << 5,
    SIMCARD_REFUSES_LARGE_MTU = 1 << 6, /* one above its port's; others just lose the packets */
    SIMCARD_ACCEPT_WAITS = 1 << 7,      /* for the caller's last step of the handshake */
    SIMCARD_RAISES_SIGPIPE = 1 << 8,    /* at a send after a cut */
};

/* How much of memory windows of type 2 a card has. */
enum simcard_windows {
    SIMCARD_ADVERTISES_WINDOWS = 1 << 0, /* in device_cap_flags */
    SIMCARD_ALLOCATES_WINDOWS = 1 << 1,
    SIMCARD_BINDS_WINDOWS = 1 << 2, /* otherwise posting a bind or an invalidation gives EINVAL */
    SIMCARD_HAS_WINDOWS = (1 << 3) - 1,
};

/* Calls that wait for a daemon or for the peer on iWARP. */
enum simcard_call {
    SIMCARD_LISTEN = 1,
    SIMCARD_CONNECT,
    SIMCARD_ACCEPT,
};

struct simcard_settings {
    uint64_t seed; /* for the delays */
    const char *profile;
    uint32_t vendor;
    unsigned quirks;
    unsigned windows;
    bool iwarp;
    bool infiniband;         /* the subnet manager gives a path its MTU and its service level */
    bool remaps_ports;       /* the listener sees the caller's port as iwpmd has mapped it */
    enum simcard_call stuck; /* does not return until this is changed */
    bool denies_events;      /* as the kernel does after a change of credentials */
    uint32_t port_mtu[2];    /* RoCE: the largest packet that each device receives */
    uint32_t hop_mtu;        /* and that passes between them */
    bool pins_queues;        /* the rings count as locked memory */
    bool purges_completions; /* destroying a queue pair takes its completions out of the CQ */
    uint32_t max_inline;
    uint8_t max_reads;
    uint32_t max_message;
    uint32_t max_queue_pairs;
    size_t max_pinned;
    uint64_t delay;     /* the usual longest for one hop, in nanoseconds; now and then it is more */
    uint64_t bandwidth; /* of payload in each direction, in bit/s; 0 is no limit */
    uint64_t round_trip;    /* in nanoseconds, besides the delays and the time spent sending */
    bool registration_cost; /* 16 us and 0.06 ns a byte, of the caller's processor time */
    enum simcard_cut cut;
    unsigned cut_device;
    uint64_t cut_after; /* packets */
};

/*
 * The first group only grows; the second is what exists now. `vectors_used` has a bit for each
 * completion vector that a queue has had. `most_in_flight` is the most bytes of Sends, Writes and
 * Reads that one queue pair has had posted and not yet acknowledged, on iWARP by the peer's TCP.
 * With `registration_cost`, `copy_time` is the processor time that moving payload has taken.
 */
#define SIMCARD_COUNTERS(X)  \
    X(sends)                 \
    X(inline_sends)          \
    X(signalled)             \
    X(reads)                 \
    X(writes)                \
    X(inline_writes)         \
    X(binds)                 \
    X(invalidations)         \
    X(receives)              \
    X(send_posts)            \
    X(receive_posts)         \
    X(sent_bytes)            \
    X(read_bytes)            \
    X(written_bytes)         \
    X(polls)                 \
    X(arms)                  \
    X(wake_ups)              \
    X(registrations)         \
    X(relaxed_registrations) \
    X(vectors_used)          \
    X(packets)               \
    X(early_arrivals)        \
    X(overtaken_reads)       \
    X(access_errors)         \
    X(oversized_packets)     \
    X(cuts)                  \
    X(failovers)             \
    X(most_in_flight)        \
    X(most_pinned)           \
    X(copy_time)             \
                             \
    X(stuck_calls)           \
    X(pinned)                \
    X(domains)               \
    X(regions)               \
    X(windows)               \
    X(completion_queues)     \
    X(queue_pairs)           \
    X(ids)

struct simcard_counters {
#define X(name) uint64_t name;
    SIMCARD_COUNTERS(X)
#undef X
};

/* A Send that is about to be placed in a receive buffer. */
struct simcard_message {
    uint32_t from, to; /* queue pair numbers */
    uint8_t *bytes;
    uint32_t length; /* a tap may change the bytes, and lower this */
};

/*
 * The card that there is by default, and one with limits and delays picked by `seed`. Consecutive
 * seeds go through the vendors' profiles, unless SIMCARD_PROFILE names one.
 */
struct simcard_settings simcard_plain(void);
struct simcard_settings simcard_pick(uint64_t seed);

/* While the card is in use, only its limits, its speeds and its faults may be changed. */
void simcard_configure(const struct simcard_settings *settings);

/* Makes the configured cut now, unless it has been made. A kill waits for a connection. */
void simcard_cut(void);

/* Ends any cut but a removal, and allows another. A queue pair that has lost a packet stays stuck.
 */
void simcard_mend(void);

/*
 * A bond's failover. The ids on that device get RDMA_CM_EVENT_ADDR_CHANGE, and its connections,
 * made or half made, lose every packet for good. Listeners and new connections work.
 */
void simcard_fail_over(unsigned device);

/* Overrules the bandwidth, for what waits to be sent too, and loses nothing. 0 ends that. */
void simcard_crawl(uint64_t bandwidth);

struct simcard_counters simcard_count(void);
void simcard_reset_most_in_flight(void);

/* The tap runs inside the card, and may call only the functions of this header. */
void simcard_tap(void (*tap)(struct simcard_message *message));

/* A rule that is broken between this queue pair and its peer now ends only their connection. */
void simcard_excuse(uint32_t queue_pair);

/*
 * Lets up to `count` of the requests that the queue pair has posted complete, and no more until the
 * next call. They reach its peer all the same.
 */
void simcard_ration(uint32_t queue_pair, unsigned count);

/* Fails the queue pair. Its oldest request, if it has one, ends with that enum ibv_wc_status. */
void simcard_break(uint32_t queue_pair, int status);

/* The subnet manager's policy. */
#define SIMCARD_SERVICE_LEVEL(traffic_class) ((traffic_class) >> 5)

/* The class of a connected queue pair's packets, or on InfiniBand their service level; else -1. */
int simcard_traffic_class(uint32_t queue_pair);

/* Whether the peer of `queue_pair` could read, or write, that memory with that key. */
bool simcard_reaches(uint32_t queue_pair, uint32_t key, uint64_t address, size_t length,
                     bool write);

/* How many bytes of this process any peer could read or write, given the keys: of
 * regions, and of the windows that are bound. */
size_t simcard_exposed(const void *base, size_t length);

/* The regions that overlap some memory. */
struct simcard_pins {
    size_t bytes;    /* of it, added up over them */
    uint64_t latest; /* the counter `registrations` when the newest had been made */
};

struct simcard_pins simcard_pins_in(const void *base, size_t length);

/*
 * This card goes by addresses, where a real one keeps to the pages that it pinned. So a test says
 * when those have been replaced, and it is then a fault to use a region that overlaps them.
 */
void simcard_replace_pages(const void *base, size_t length);
