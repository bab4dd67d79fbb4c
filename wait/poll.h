/* poll() and select() for calls that name a descriptor of Shunt's concern. */
#pragma once

#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/select.h>

struct select_sets {
    int end; /* select()'s `nfds` */
    fd_set *readable;
    fd_set *writable;
    fd_set *exceptional;
};

/* If these say no, the call goes to the kernel. */
bool wait_concerns_poll(const struct pollfd *fds, nfds_t count);
bool wait_concerns_select(struct select_sets *sets);

int wait_poll(struct pollfd *fds, nfds_t count, uint64_t deadline, const sigset_t *mask);
int wait_select(const struct select_sets *sets, uint64_t deadline, const sigset_t *mask);
