#include "stream/blocking.h"

#include "base/clock.h"
#include "base/signals.h"
#include "base/sys.h"
#include "stream/activity.h"
#include "stream/close.h"
#include "stream/kernel.h"
#include "stream/mode.h"
#include "stream/readiness.h"
#include "stream/rx.h"
#include "stream/share.h"
#include "stream/sleep.h"

#include <errno.h>

struct nap {
    struct wait *wait;
    struct sleeper sleeper;
};

bool wait_is_allowed(struct conn *conn, int flags)
{
    return !(flags & MSG_DONTWAIT) && mode_is_blocking(conn);
}

static void set_deadline(struct wait *wait)
{
    const uint64_t timeout = mode_timeout(wait->conn, wait->interest);

    wait->deadline = timeout ? clock_now() + timeout : NEVER;
}

int wait_verdict(struct wait *wait)
{
    if (wait->deadline == 0)
        set_deadline(wait);
    /* The kernel never restarts a call that has a timeout. */
    if (signals_caught() || wait->was_stopped)
        return signal_state.interrupts || wait->deadline != NEVER ? -EINTR : -ERESTART;
    return wait->deadline != NEVER && clock_now() >= wait->deadline ? -EAGAIN : 0;
}

static void end_nap(struct nap *nap)
{
    conn_lock(nap->wait->conn);
    sleep_unwatch(nap->wait->conn, &nap->sleeper);
    sleep_give_bell(nap->sleeper.bell);
}

static void cancel_nap(void *argument)
{
    struct nap *nap = argument;
    const struct wait *wait = nap->wait;

    end_nap(nap);
    conn_end_call(wait->conn);
    conn_unlock(wait->conn);
    if (wait->cancelled)
        wait->cancelled(wait->argument);
}

static void take_nap(struct wait *wait, uint64_t deadline, bool firm)
{
    struct conn *conn = wait->conn;
    const bool engaged = conn->phase == PHASE_ENGAGED;
    struct nap nap = {.wait = wait};
    struct pollfd fds[2] = {[1] = {.fd = engaged ? conn_doorbell(conn) : conn->fd,
                                   .events = (short)(engaged ? POLLIN : wait->interest)}};
    const struct sleep sleep = {.fds = fds,
                                .count = COUNT_OF(fds),
                                .deadline = deadline,
                                .bell = sleep_take_bell(),
                                .wants_bell = true,
                                .ends_at_stop = deadline != NEVER,
                                .cancelled = firm ? NULL : cancel_nap,
                                .argument = &nap};

    sleep_watch(conn, &nap.sleeper, sleep.bell);
    conn_unlock(conn);
    wait->was_stopped |= sleep_on(&sleep) == SLEEP_STOPPED;
    end_nap(&nap);
    /* The drain is a system call, and can wait until the program has answered what woke it. */
    conn->doorbell_rang |= engaged && fds[1].revents;
}

static bool is_on_link(const struct wait *wait)
{
    const struct conn *conn = wait->conn;

    if (conn->phase != PHASE_ENGAGED)
        return false;
    return wait->interest == POLLIN ? conn->rx.state == RX_LINK && !rx_before_shift(&conn->rx)
                                    : conn->tx.state == TX_LINK;
}

static void step(struct wait *wait, uint64_t deadline, bool firm)
{
    struct conn *conn = wait->conn;

    if (wait->stage == WAIT_FRESH) {
        conn_flush(conn);
        wait->stage = is_on_link(wait) && spin_begin(&wait->spin) ? WAIT_SPINNING : WAIT_UNARMED;
    }
    if (wait->stage == WAIT_SPINNING) {
        conn_unlock(conn);
        const bool goes_on = spin_turn(&wait->spin, deadline);
        conn_lock(conn);
        if (!goes_on || !is_on_link(wait))
            wait->stage = WAIT_UNARMED;
    } else if (wait->stage == WAIT_UNARMED && conn->phase == PHASE_ENGAGED) {
        conn_arm(conn, wait->interest);
        wait->stage = WAIT_ARMED;
    } else {
        take_nap(wait, deadline, firm);
        wait->stage = WAIT_UNARMED;
    }
}

int wait_step(struct wait *wait)
{
    if (wait->stage == WAIT_FRESH && !wait_is_allowed(wait->conn, wait->flags)) {
        activity_note_empty_look(wait->conn);
        return -EAGAIN;
    }

    const int verdict = wait_verdict(wait);

    if (verdict == 0)
        step(wait, wait->deadline, false);
    return verdict;
}

void wait_step_firmly(struct wait *wait, bool heeds_deadline)
{
    step(wait, heeds_deadline ? wait->deadline : NEVER, true);
}
