/* One poll() or select() over the kernel's descriptors, shifted sockets and epoll sets. */
#pragma once

#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct query {
    size_t count; /* of open questions: poll()'s negative descriptors are left out */
    uint64_t deadline;
    const sigset_t *mask;

    /* select() does not end for a POLLHUP or POLLERR that none of its sets asks about. */
    bool is_select;

    void (*ask)(const struct query *query, struct pollfd *questions);

    /* Gives the caller the answers. Returns the call's result, or a negative errno. */
    int (*answer)(const struct query *query, const struct pollfd *answers);
};

/* Whether a wait on this descriptor must go through query_run(). */
bool query_concerns(int fd);

/* Returns what poll() would, with errno. */
int query_run(const struct query *query);

#define SELECT_READABLE (POLLIN | POLLHUP | POLLERR)
#define SELECT_WRITABLE (POLLOUT | POLLERR)
