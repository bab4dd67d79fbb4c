/*
 * One TCP socket of the program, however many descriptors name it.
 *
 * Locks nest in this order: the service's turn, the descriptor table, a socket, all others.
 * Unless it says otherwise, a function that takes a socket needs it locked.
 */
#pragma once

#include "base/clock.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/os/signals.h"
#include "config/config.h"
#include "event/service.h"
#include "event/sleep.h"
#include "peer/peer.h"
#include "socket/core/backoff.h"
#include "stats/detail.h"
#include "stats/records.h"

#include <errno.h>

enum phase {
    PHASE_FREE,
    PHASE_UNCONNECTED, /* new, or listening */
    PHASE_TCP,         /* until it is next busy */
    PHASE_HANDSHAKE,
    PHASE_SHIFTED,     /* it has a stream: no call may go past the library */
    PHASE_KERNEL_ONLY, /* on TCP for good */
};

enum direction {
    READING,
    WRITING,
};

enum change {
    CHANGE_WAKE,              /* look again */
    CHANGE_ATTACHED,          /* before anything has shifted */
    CHANGE_CHANNEL_ENDING,    /* the channel's descriptor is about to be closed */
    CHANGE_DETACHED,          /* the kernel's answers are right again */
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
    uint32_t interest; /* these two are an epoll set's */
    const struct sightings *seen;
};

/* See evidence.h. */
struct evidence {
    bool may_block;         /* the last call came without MSG_DONTWAIT */
    unsigned vain_tries;    /* in a row */
    unsigned vouched_calls; /* how many more the last wait that was seen speaks for */
    bool may_miscount;      /* the kernel may have counted bytes that were not hidden */
    uint64_t tcp_bytes;     /* that have passed the library */
    uint64_t unseen;        /* the rest of the kernel's count, when it was last asked */
};

/* What TCP_INFO needs of the spells off TCP. The times are 0 until a channel has carried a byte. */
struct history {
    uint64_t sent_at;
    uint64_t arrived_at;
    uint64_t overhead[2]; /* TCP's bytes that were not payload, or were a repeat */
};

/* See share.h. */
struct holding {
    struct share_block *block;
    uint64_t ask_until;
    bool is_counted;    /* among the share's holders */
    bool is_subscribed; /* to the family's bell */
    bool is_outsider;   /* the owner did not answer, so this process uses the kernel's socket */
};

/* See handshake.h. */
struct attempt {
    uint64_t until;
    struct channel *channel; /* the carrier's answer, until the socket's own task takes it */
    enum detail failure;
    bool reuses_address; /* the program's SO_REUSEADDR */

    /* As the request had them, when it was answered. */
    bool follows_socket_class;
    int traffic_class;
};

/* What a listener passes on to the sockets that it accepts. */
struct traits {
    enum detail bars;   /* why they will never shift */
    bool is_sdp;        /* opened as AF_INET_SDP or AF_INET6_SDP */
    bool may_clamp_mss; /* see peer/route.h */
    uint16_t port;      /* its own, or 0 until socket_learn_port() */
};

enum origin {
    ORIGIN_CONNECTING, /* not known to have succeeded */
    ORIGIN_CONNECTED,
    ORIGIN_INHERITED, /* from another process, or reported already */
};

enum life {
    LIFE_OPEN,
    LIFE_CLOSED,  /* the program is done with it */
    LIFE_ABORTED, /* and has left bytes unread */
    LIFE_LEFT,    /* the program is done with it, but another process may not be */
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
struct socket {
    /* These outlive the socket, for threads that hold a stale pointer. */
    struct lock lock;
    _Atomic uint32_t pulse; /* changes whenever socket_await() should look again */
    uint32_t awaiters;
    uint64_t generation;
    struct socket *older; /* chains every connection that was ever made */
    bool chained;

    _Atomic enum phase phase; /* may be read unlocked */
    struct spell *spell;      /* while PHASE_SHIFTED */
    struct share *share;      /* from its first fork on */
    int error;                /* taken from the kernel by the library, and owed to the program */
    unsigned calls;           /* threads in a call that the library serves */
    unsigned raw_calls[2];    /* threads and epoll sets that wait where only the kernel can wake */
    unsigned descriptors;     /* in the table */
    int fd;                   /* one of the program's, or the library's own copy, or -1 */
    enum life life;
    enum origin origin;
    bool shut[2]; /* by the program */
    bool fd_is_own;
    bool stands_in; /* the descriptors now name a local socket: see stand_in.h */
    struct mode mode;

    uint64_t edges;     /* counts what would wake an edge-triggered waiter of any interest */
    uint64_t out_edges; /* and one that waits to write */
    struct list watchers;

    enum use use;
    enum detail barred; /* why it will not shift, or not again */
    enum detail logged; /* what the log last said of it */
    struct traits traits;
    struct backoff backoff;
    struct evidence evidence[2];
    struct interruptions interruptions[2];
    struct peer_request *request; /* for as long as a handshake lasts */
    struct attempt attempt;
    struct shm_notice notice;
    uint64_t first_byte_at; /* under a forced rule; 0 until a call has moved one */
    bool has_had_channel;   /* or may have, in another process */
    bool needs_digest;      /* a proof has come to nothing, so an impostor may have drawn it */

    bool is_exposed;        /* a program that cannot be asked may hold it too */
    _Atomic bool passed_on; /* see borrower.h */
    uint64_t inode;         /* once it may come back to this process as a new descriptor */
    struct list_node by_inode;
    struct holding holding;

    struct task task;        /* enrolled from a handshake until the stream is gone */
    struct task kernel_task; /* for the TCP socket's own events */
    struct history history;
    struct stats stats;
};

/* Every entry from the program lies between these two. */
static inline int socket_enter(void)
{
    signals_defer();
    return errno;
}

static inline void socket_leave(int error)
{
    signals_resume();
    errno = error;
}

/* A new socket, locked, or NULL. */
struct socket *socket_new(int fd);

/* For one that is done with, and has no share. It stays locked. */
void socket_free(struct socket *sock);

/* Visits each socket in use, locked. The visitor may unlock it for a while. */
void socket_for_each(void (*visit)(struct socket *sock, void *argument), void *argument);

/* For fork(), under the table's lock. */
void socket_lock_all(void);
void socket_for_each_locked(void (*visit)(struct socket *sock, void *argument), void *argument);
void socket_unlock_all(void);
void socket_pool_after_fork(void);

/* Makes one thread's sleep end whenever the socket changes. */
struct sleeper {
    struct watcher watcher;
    struct bell *bell;
};

void socket_watch(struct socket *sock, struct sleeper *sleeper, struct bell *bell);
void socket_unwatch(struct socket *sock, struct sleeper *sleeper);

/* What the epoll sets that hold it have in common. */
struct memberships {
    bool in_seen_set;
    bool in_unseen_set;
    bool in_mute_set; /* nobody has been seen even to look at it */
    bool input_wanted;
    bool room_wanted;
};

struct memberships socket_memberships(const struct socket *sock);

void socket_tell(struct socket *sock, enum change change, int fd);

/* Wakes whoever waits on it. socket_changed() also counts as an edge. */
void socket_wake(struct socket *sock);
void socket_changed(struct socket *sock);

/*
 * Sleeps, unlocked, until `done` holds or `deadline` comes. False if by then the connection was
 * freed; it is locked again in any case.
 */
bool socket_await(struct socket *sock, bool (*done)(const struct socket *sock), uint64_t deadline);

/* Fills in the local address, unless it is known. */
void socket_locate(struct socket *sock);

/* Fills in `traits.port` likewise. A listener does that for all that it accepts. */
void socket_learn_port(struct socket *sock);

/* A copy of its record, with the reason that a user should see. */
struct record socket_snapshot(const struct socket *sock);

void socket_set_reason(struct socket *sock, enum detail detail);
void socket_log(const struct socket *sock, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Logs "`event` (reason): its meaning; the detail". */
void socket_log_reason(struct socket *sock, const char *event, enum detail detail);

static inline void socket_lock(struct socket *sock)
{
    lock_take(&sock->lock);
}

static inline void socket_unlock(struct socket *sock)
{
    lock_release(&sock->lock);
}

static inline bool socket_is_forced(const struct socket *sock)
{
    return sock->use == USE_SHM || sock->use == USE_RDMA;
}

/* Whoever has asked for a channel at the first call has vouched for the program and its peer. */
static inline bool socket_is_eager(const struct socket *sock)
{
    return socket_is_forced(sock) || sock->traits.is_sdp || settings.shift_after == 0;
}

/* Whether the kernel serves it now, and will unless it is yet to be connected. */
static inline bool socket_is_settled(const struct socket *sock)
{
    return sock->phase == PHASE_KERNEL_ONLY || sock->phase == PHASE_UNCONNECTED;
}

/* When a going back that starts now, and that somebody waits for, must be over. */
static inline uint64_t socket_deadline(void)
{
    return clock_now() + settings.handback_timeout_ms * MILLISECOND;
}
