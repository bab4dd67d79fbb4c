/*
 * One TCP socket of the program, however many descriptors name it.
 *
 * Locks nest in this order: the service's turn, the descriptor table, a connection, all others.
 * Unless it says otherwise, a function that takes a connection needs it locked.
 */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "config/config.h"
#include "link/meeting.h"
#include "link/service.h"
#include "stream/state.h"

enum phase {
    PHASE_FREE,
    PHASE_UNCONNECTED, /* new, or listening */
    PHASE_COUNTING,    /* on TCP, and not busy yet */
    PHASE_MEETING,
    PHASE_ENGAGED, /* it has a link, or what one left behind: no call may go past the library */
    PHASE_PLAIN,   /* on TCP for good */
};

enum change {
    CHANGE_WAKE,              /* look again */
    CHANGE_ENGAGED,           /* before anything has shifted */
    CHANGE_LINK_ENDING,       /* the link's descriptor is about to be closed */
    CHANGE_DISENGAGED,        /* the kernel's answers are right again */
    CHANGE_UNHEARD,           /* they will do, and the library's own seem to reach nobody */
    CHANGE_DESCRIPTOR_CLOSED, /* `fd` is about to be closed, but another names the socket */
    CHANGE_CLOSED,            /* the watcher must leave the list */
};

/* What the library has seen of the waits on an epoll set. */
struct sightings {
    _Atomic bool look; /* any call for its events */
    _Atomic bool wait; /* one that may sleep, or a run of looks that found nothing */
};

/* A sleeping thread, or a place in an epoll set. `notice` runs under the connection's lock. */
struct watcher {
    struct list_node node;
    void (*notice)(struct watcher *watcher, enum change change, int fd);
    bool is_thread;
    bool wants_input; /* these two are an epoll set's */
    const struct sightings *seen;
};

/* See hidden.h. */
struct evidence {
    bool may_block;         /* the last call came without MSG_DONTWAIT */
    unsigned vain_tries;    /* in a row */
    unsigned vouched_calls; /* how many more the last wait that was seen speaks for */
};

/* See neglect.h. */
struct neglect {
    uint64_t received; /* bytes, at the last check */
    uint64_t since;    /* when something was found waiting, or 0 */
    uint64_t until;    /* when it was last found */
    uint64_t earlier;  /* how long bytes have waited in the spells before */
    size_t overdue;    /* bytes that are still there after a while */
    bool was_awaited;  /* a wait has looked for input since the last read */
};

/* See activity.h. The times outlive the link, and are 0 until it has carried a byte. */
struct activity {
    uint64_t sent; /* the link's offsets at the last sample */
    uint64_t arrived;
    uint64_t sent_at;
    uint64_t arrived_at;
    uint64_t busy_since;
    bool is_sparse;        /* it pauses too briefly for idling to pay */
    uint64_t inspected_at; /* by a thread that polls */
    unsigned empty_looks;
};

/* See raw_call.h. */
struct interruptions {
    unsigned open; /* calls in the kernel whose thread is in a handler, or has jumped out of one */
    unsigned write_offs;
};

enum blocking {
    BLOCKING_UNKNOWN,
    BLOCKING_YES,
    BLOCKING_NO,
};

/* See mode.h. */
struct mode {
    enum blocking blocking;
    uint32_t changes; /* the share's, when the rest was last known to be right */
    unsigned expired;
    bool options_known;
    bool reports_queue;
    uint64_t receive_timeout;
    uint64_t send_timeout;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): grouped by topic */
struct conn {
    /* These outlive the socket, for threads that hold a stale pointer. */
    struct lock lock;
    _Atomic uint32_t pulse; /* changes whenever conn_await() should look again */
    uint32_t awaiters;
    uint64_t generation;
    struct conn *older; /* chains every connection that was ever made */
    bool chained;

    _Atomic enum phase phase; /* this and `foreign` may be read unlocked */
    _Atomic bool foreign;     /* another process may own it: see share.h */
    _Atomic bool passed_on;   /* see vfork.h */
    bool steady;              /* conn_advance() has nothing to do unless the link says so */
    bool link_dead;           /* its failure has been dealt with */
    struct link *link;
    size_t short_way_limit; /* a send of this many bytes goes the long way */
    struct record *record;  /* the published one, or `facts` */
    int error;              /* taken from the kernel by the library, and owed to the program */
    unsigned calls;         /* threads in a call that the library serves */
    unsigned raw_readers;   /* threads and epoll sets that wait where only the kernel can wake */
    unsigned raw_writers;
    struct evidence evidence[2]; /* of reads, and of writes */
    uint64_t edges;     /* counts what would wake an edge-triggered waiter of any interest */
    uint64_t out_edges; /* and one that waits to write */
    struct list watchers;
    struct rx rx;
    struct tx tx;

    int fd;               /* one of the program's, or the library's own copy, or -1 */
    unsigned descriptors; /* in the table */
    bool fd_is_own;
    bool closed;        /* the program is done with it */
    bool aborted;       /* closed with unread bytes */
    bool lingering;     /* closed, but the peer's library may still write to the kernel socket */
    bool stands_in;     /* the descriptors now name a local socket: see stand_in.h */
    bool must_report;   /* even if it moves no byte in this process */
    bool miscounted;    /* its record lacks bytes that were not hidden */
    bool connected;     /* known to have been */
    bool is_sdp;        /* opened as AF_INET_SDP or AF_INET6_SDP */
    bool may_clamp_mss; /* see route.h */
    enum reason unfit;  /* why an unconnected socket will not shift */
    enum reason unfit_accepted; /* and why those that it accepts will not */
    struct mode mode;

    enum use use;
    bool eager;      /* meets at its first call */
    uint64_t effort; /* towards the next meeting */
    unsigned rounds;
    uint64_t meet_until;
    const struct meeting_ops *meeting; /* while `request` is with a carrier */
    struct meeting_request request;
    struct link *met; /* what the meeting has brought, until the task takes it */
    enum reason unmet;
    bool reuses_address; /* the program's SO_REUSEADDR, while a carrier needs it set */

    struct proof proof;
    bool handing_back;
    bool may_meet_again;
    char *spill_area;
    size_t spill_size;

    struct task task;
    struct task kernel_task;
    bool served;   /* `task` is enrolled */
    bool attended; /* a thread of the program has armed the link since the service last looked */
    bool doorbell_rang; /* and has not been drained yet */
    bool being_tended;  /* the service is in `task`, and will see for itself what is left to do */
    unsigned service_wants; /* what the service has armed the link for */
    uint64_t lease_until;   /* while non-zero, the service leaves the link's descriptor alone */
    uint64_t stall_since;
    uint64_t stall_released;
    uint64_t stall_consumed;
    struct neglect neglect;
    struct activity activity;
    uint64_t overhead_sent; /* TCP's bytes that were not payload, or were a repeat */
    uint64_t overhead_received;
    struct interruptions interruptions[2]; /* of reads, and of writes */

    struct share *share;
    struct share_block *share_block;
    bool holds_share;
    bool heeds_share;
    uint64_t claim_until;

    struct record facts;
};

/* A new connection, locked, or NULL. */
struct conn *conn_new(int fd);

/* Frees it if the program, its threads and the service are all done with it. It stays locked. */
void conn_free_if_done(struct conn *conn);

/* For one that is known to be done with, and has no share. */
void conn_free(struct conn *conn);

/* Visits each connection in use, locked. The visitor may unlock it for a while. */
void conn_for_each(void (*visit)(struct conn *conn, void *argument), void *argument);

/* For fork(), under the table's lock. */
void conn_lock_all(void);
void conn_for_each_locked(void (*visit)(struct conn *conn, void *argument), void *argument);
void conn_unlock_all(void);
void conn_pool_after_fork(void);

/* What the epoll sets that hold it have in common. */
struct memberships {
    bool in_seen_set;
    bool in_unseen_set;
    bool in_mute_set; /* nobody has been seen even to look at it */
    bool input_wanted;
};

struct memberships conn_memberships(const struct conn *conn);

void conn_tell(struct conn *conn, enum change change, int fd);

/* Wakes whoever waits on it. conn_changed() also counts as an edge. */
void conn_wake(struct conn *conn);
void conn_changed(struct conn *conn);

/*
 * Sleeps, unlocked, until `done` holds or `deadline` comes. False if by then the connection was
 * freed; it is locked again in any case.
 */
bool conn_await(struct conn *conn, bool (*done)(const struct conn *conn), uint64_t deadline);

void conn_set_reason(struct conn *conn, enum reason reason);
void conn_log(const struct conn *conn, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline void conn_lock(struct conn *conn)
{
    lock_take(&conn->lock);
}

static inline void conn_unlock(struct conn *conn)
{
    lock_release(&conn->lock);
}

static inline bool conn_has_live_link(const struct conn *conn)
{
    return conn->link && !conn->link_dead;
}

static inline bool conn_is_forced(const struct conn *conn)
{
    return conn->use == USE_SHM || conn->use == USE_RDMA;
}

/* Whether the kernel serves it now, and will unless it is yet to be connected. */
static inline bool conn_is_settled(const struct conn *conn)
{
    return !conn->foreign && (conn->phase == PHASE_PLAIN || conn->phase == PHASE_UNCONNECTED);
}
