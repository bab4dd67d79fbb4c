/* The waiting of a read or a write that the library serves. */
#pragma once

#include "event/spin.h"
#include "socket/core/socket.h"

enum wait_stage {
    WAIT_FRESH,
    WAIT_SPINNING,
    WAIT_SLEEPING,
};

struct wait {
    struct socket *sock;
    unsigned interest; /* POLLIN or POLLOUT */
    int flags;         /* the call's MSG_ flags */
    enum wait_stage stage;
    uint64_t deadline; /* 0 until the first wait */
    bool was_stopped;  /* and continued, while it slept under a timeout */
    struct spin spin;

    /* Frees what the call holds, if the thread is cancelled. May be NULL. */
    void (*cancelled)(void *argument);
    void *argument;
};

bool blocking_is_allowed(struct socket *sock, int flags);

/*
 * Waits a step, with the socket unlocked meanwhile; the caller then tries again. Returns 0, or
 * what the call should fail with: -EAGAIN, -EINTR, or -ERESTART to start over after the handlers.
 */
int blocking_step(struct wait *wait);

/* Whether a signal or the socket's timeout has ended the call, as blocking_step() would say. */
int blocking_verdict(struct wait *wait);

/* The same for a buffer that is in a transfer: nothing but the channel ends this. */
void blocking_step_firmly(struct wait *wait, bool heeds_deadline);

/* The try has moved bytes. */
static inline void blocking_succeeded(struct wait *wait)
{
    if (wait->stage == WAIT_SPINNING)
        spin_end(&wait->spin);
    wait->stage = WAIT_FRESH;
}
