/* Sleeps in the kernel so that another thread, a signal or a cancellation can end the sleep. */
#pragma once

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

struct bell;

/* NULL if descriptors are short. The sleep is then cut into short naps. */
struct bell *sleep_take_bell(void);
void sleep_give_bell(struct bell *bell);

/* Bells are kept for reuse while at least one connection retains them. */
void sleep_retain_bells(void);
void sleep_release_bells(void);

/* From any thread. Does nothing for NULL. */
void sleep_ring(struct bell *bell);

/* For a bell in an edge-triggered set: its descriptor, and making ready for the next ring. */
int sleep_bell_fd(const struct bell *bell);
void sleep_rearm_bell(struct bell *bell);

struct sleep {
    struct pollfd *fds; /* the first is left for the sleep's own use */
    size_t count;
    uint64_t deadline;
    const sigset_t *mask;
    _Atomic uint32_t *pulse; /* in place of `fds`: a futex, for as long as it holds `pulse_value` */
    uint32_t pulse_value;
    struct bell *bell;
    bool wants_bell;
    bool ends_at_stop; /* as the kernel's call would, when the process is stopped and continued */

    /* Runs if the thread is cancelled. If NULL, neither that nor a caught signal ends the sleep. */
    void (*cancelled)(void *argument);
    void *argument;
};

#define SLEEP_STOPPED (-ERESTART)

/* With signals deferred and no lock held. Returns what ppoll() does, or a negative errno. */
int sleep_on(const struct sleep *sleep);

/* On the service thread. True if a sleep must end, which the caller brings about. */
bool sleep_after_stop(void);

void sleep_after_fork(void);
