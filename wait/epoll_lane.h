/*
 * An epoll set's lanes: see link/lane.h. A lane's descriptor sits in the program's own set, under a
 * tag, so that a thread sleeps in one call and one ring wakes one thread. It is in the inner set
 * while somebody waits for the program's in another way, and so would not take the tag out.
 *
 * A lane is hot from a ring until it is armed again. All of these need the set locked.
 */
#pragma once

#include "base/list.h"
#include "link/lane.h"

#include <sys/epoll.h>

/* No pointer, descriptor or counter that a program might use as its own data. */
#define EPOLL_TAG UINT64_C(0xd3b5a1f07c4e9b61)

/* The tags of lanes follow it, and then that of their bell. */
#define EPOLL_MOST_LANES 16384
#define EPOLL_BELL_TAG (EPOLL_TAG + EPOLL_MOST_LANES + 1)

struct epoll_lanes {
    struct list all;
    struct list hot;
    int home; /* the set that they are in */
    struct bell *bell;
    size_t bell_users;
};

static inline bool epoll_is_tag(uint64_t data)
{
    return data - EPOLL_TAG <= EPOLL_BELL_TAG - EPOLL_TAG;
}

/* For a lane that has just been opened. If this fails, the lane has been closed. */
bool epoll_lanes_add(struct epoll_lanes *lanes, struct lane *lane);

/* Closes it. */
void epoll_lanes_remove(struct epoll_lanes *lanes, struct lane *lane);

/* If the kernel has no room for all there, they stay. That costs only vain wake-ups. */
void epoll_lanes_move(struct epoll_lanes *lanes, int home);

/* The kernel has given this tag, which may be out of date. */
void epoll_lanes_hear(struct epoll_lanes *lanes, uint64_t tag);

/* Takes some of the hot lanes' news. */
size_t epoll_lanes_collect(struct epoll_lanes *lanes, struct task *tasks[LANE_BATCH]);

/* Those that have no news are hot no more. */
void epoll_lanes_arm(struct epoll_lanes *lanes);

void epoll_lanes_after_fork(void);
