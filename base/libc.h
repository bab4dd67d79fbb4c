/*
 * libc's own definitions of the three calls behind all of the library's system calls. Another
 * preloaded library may hold a lock across fork(), keep a table of descriptors or stop the clock,
 * so it sees the program's calls (base/real.h) and none of Shunt's.
 */
#pragma once

#include <poll.h>
#include <signal.h>
#include <time.h>

struct libc_calls {
    long (*syscall)(long number, ...);
    int (*clock_gettime)(clockid_t clock, struct timespec *now);

    /* For a sleep that must be a cancellation point. */
    int (*ppoll)(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                 const sigset_t *mask);
};

extern struct libc_calls libc;
