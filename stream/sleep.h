/* Sleeps in the kernel so that another thread, a signal or a cancellation can end the sleep. */
#pragma once

#include "stream/conn.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>

struct bell;

/* Makes one thread's sleep end whenever the connection changes. */
struct sleeper {
    struct watcher watcher;
    struct bell *bell;
};

/* NULL if descriptors are short. The sleep is then cut into short naps. */
struct bell *sleep_take_bell(void);
void sleep_give_bell(struct bell *bell);

/* Bells are kept for reuse while at least one connection retains them. */
void sleep_retain_bells(void);
void sleep_release_bells(void);

void sleep_watch(struct conn *conn, struct sleeper *sleeper, struct bell *bell);
void sleep_unwatch(struct conn *conn, struct sleeper *sleeper);

struct sleep {
    struct pollfd *fds; /* the first is left for the sleep's own use */
    size_t count;
    uint64_t deadline;
    const sigset_t *mask;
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

/* On the service thread. */
void sleep_after_stop(void);

void sleep_after_fork(void);
