#include "stream/blocking.h"

#include "base/clock.h"
#include "base/signals.h"
#include "base/sys.h"
#include "stream/close.h"
#include "stream/kernel.h"
#include "stream/readiness.h"
#include "stream/rx.h"
#include "stream/share.h"
#include "stream/sleep.h"

#include <errno.h>

struct nap {
    struct wait *wait;
    struct sleeper sleeper;
};

void wait_forget_mode(struct conn *conn)
{
    conn->blocking = BLOCKING_UNKNOWN;
    conn->timeouts_known = false;
}

bool wait_is_allowed(struct conn *conn, int flags)
{
    if (flags & MSG_DONTWAIT)
        return false;
    if (UNLIKELY(conn->share) && conn->mode_changes != share_mode_changes(conn)) {
        conn->mode_changes = share_mode_changes(conn);
        wait_forget_mode(conn);
    }
    if (conn->blocking == BLOCKING_UNKNOWN)
        conn->blocking = sys_fcntl(conn->fd, F_GETFL, 0) & O_NONBLOCK ? BLOCKING_NO : BLOCKING_YES;
    return conn->blocking == BLOCKING_YES;
}

static void set_deadline(struct wait *wait)
{
    struct conn *conn = wait->conn;

    if (!conn->timeouts_known) {
        conn->receive_timeout = kernel_timeout(conn->fd, SO_RCVTIMEO);
        conn->send_timeout = kernel_timeout(conn->fd, SO_SNDTIMEO);
        conn->timeouts_known = true;
    }

    const uint64_t timeout = wait->interest == POLLIN ? conn->receive_timeout : conn->send_timeout;

    wait->deadline = timeout ? clock_now() + timeout : NEVER;
}

int wait_verdict(struct wait *wait)
{
    if (wait->deadline == 0)
        set_deadline(wait);
    /* The kernel never restarts a call that has a timeout. */
    if (signals_caught())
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
                                .cancelled = firm ? NULL : cancel_nap,
                                .argument = &nap};

    sleep_watch(conn, &nap.sleeper, sleep.bell);
    conn_unlock(conn);
    sleep_on(&sleep);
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
    if (wait->stage == WAIT_FRESH && !wait_is_allowed(wait->conn, wait->flags))
        return -EAGAIN;

    const int verdict = wait_verdict(wait);

    if (verdict == 0)
        step(wait, wait->deadline, false);
    return verdict;
}

void wait_step_firmly(struct wait *wait, bool heeds_deadline)
{
    step(wait, heeds_deadline ? wait->deadline : NEVER, true);
}
