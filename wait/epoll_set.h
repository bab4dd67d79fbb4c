/*
 * One of the program's epoll sets.
 *
 * While a socket is engaged, the kernel's idea of its readiness is wrong, so its item is "managed":
 * taken out of the kernel's set and answered for here. A managed item is either hot, and looked at
 * by every wait, or cold, and armed. The doorbells of the cold ones sit in an inner epoll set,
 * which sits in the program's under EPOLL_TAG, so that whoever sleeps on that set wakes.
 *
 * Sets and items keep their type when freed. Locks nest as: `scan_lock`, a connection, `lock`.
 */
#pragma once

#include "base/fd_map.h"
#include "stream/conn.h"

#include <sys/epoll.h>

/* No pointer, descriptor or counter that a program might use as its own data. */
#define EPOLL_TAG UINT64_C(0xd3b5a1f07c4e9b61)

#define MOST_NESTED_SETS 8

struct epoll_set {
    /* These outlive the set. */
    struct lock scan_lock;
    struct lock lock;
    _Atomic unsigned sleepers;

    _Atomic int fd; /* one of the program's, or -1 once the last is closed */
    unsigned descriptors;
    struct list members;
    struct list hot;
    _Atomic size_t managed; /* `inner` and `bell` are open while there are any */
    _Atomic unsigned transitions;
    int inner;
    int bell; /* in `inner`; rung while an item is hot and somebody may be asleep */
    _Atomic bool rung;
    _Atomic bool watched;  /* by poll() or by another set, which cannot look at hot items */
    struct sightings seen; /* until a look, the tag is mute: a hidden waiter would choke on it */
    _Atomic unsigned vain_looks;
    _Atomic bool inherited; /* from the parent, and not used since */
    _Atomic bool links_first;
    unsigned scans;
    _Atomic size_t nested_count;
    struct epoll_set *_Atomic nested[MOST_NESTED_SETS];
};

/* Guarded by its connection's lock, and its list nodes and `rang` by its set's. */
struct epoll_item {
    struct watcher watcher;
    struct conn *_Atomic conn;
    struct epoll_set *set;
    struct list_node member;
    struct list_node heat;
    struct epoll_event event;
    int fd;
    bool fd_closed;
    bool managed;
    bool disabled;     /* a one-shot that has fired */
    bool dormant;      /* deleted by the program, but kept for its next EPOLL_CTL_ADD */
    bool holds_reader; /* counted among the connection's `raw_readers` */
    bool holds_writer;
    int doorbell; /* as registered in the inner set, or -1 */
    _Atomic bool rang;
    bool is_fresh; /* owes an edge, as after EPOLL_CTL_ADD or EPOLL_CTL_MOD */
    uint64_t seen_edges;
    uint64_t seen_arrived;
    unsigned idle_waits;
    unsigned last_scan;
};

extern struct fd_map epoll_sets;

/*
 * A thread that has waited for sockets through libc is taken to do so on the sets that it makes.
 * PostgreSQL's backends may serve a quick client for long without ever having to.
 */
extern __thread bool epoll_thread_waits_in_libc;

static inline struct epoll_set *epoll_set_of(int fd)
{
    return fd_map_get(&epoll_sets, fd);
}

/* Follow the program's descriptors, as in stream/descriptors.h. */
void epoll_track(int fd);
void epoll_copied(int fd, int copy);
void epoll_forget(int fd);

/* Forgets every set from `first` to `last`. */
void epoll_forget_range(unsigned first, unsigned last);

/* A thread is about to ask it for events, directly or not. With no lock held. */
void epoll_set_note_wait(struct epoll_set *set, bool may_sleep);

/* With the set locked. */
bool epoll_set_add_managed(struct epoll_set *set);
void epoll_set_remove_managed(struct epoll_set *set);
void epoll_set_heat(struct epoll_set *set, struct epoll_item *item);
void epoll_set_update_bell(struct epoll_set *set);

/* In a forked child, with every connection locked. */
void epoll_after_fork(void);
