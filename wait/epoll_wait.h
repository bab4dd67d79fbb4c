/* epoll_wait() and its kin, on a set that the library tracks. */
#pragma once

#include "wait/epoll_set.h"

#include <signal.h>

struct epoll_call {
    int fd;
    struct epoll_event *events;
    int capacity;
    uint64_t deadline;
    const sigset_t *mask;

    /* The program's own call, for a set that has nothing of Shunt's in it. */
    int (*in_kernel)(const struct epoll_call *call);
    int timeout_ms;
    const struct timespec *timeout;
};

int epoll_run(const struct epoll_call *call);
