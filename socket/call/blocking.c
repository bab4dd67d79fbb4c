#include "socket/call/blocking.h"

#include "socket/core/mode.h"
#include "socket/life/close.h"
#include "socket/shifted/doze.h"
#include "socket/shifted/readiness.h"

struct nap {
    struct wait *wait;
    struct sleeper sleeper;
    struct lane *lane;
    struct doze doze; /* in its place, if it has a `pulse` */
};

bool blocking_is_allowed(struct socket *sock, int flags)
{
    if (flags & MSG_DONTWAIT)
        return false;
    mode_distrust(sock);
    return mode_is_blocking(sock);
}

static void set_deadline(struct wait *wait)
{
    const uint64_t timeout = mode_timeout(wait->sock, wait->interest);

    wait->deadline = timeout ? clock_now() + timeout : NEVER;
}

int blocking_verdict(struct wait *wait)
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
    socket_lock(nap->wait->sock);
    if (nap->doze.pulse) {
        doze_end(nap->wait->sock, &nap->doze);
        return;
    }
    socket_unwatch(nap->wait->sock, &nap->sleeper);
    if (nap->lane)
        nap->lane->ops->close(nap->lane);
    sleep_give_bell(nap->sleeper.bell);
}

static void cancel_nap(void *argument)
{
    struct nap *nap = argument;
    const struct wait *wait = nap->wait;

    end_nap(nap);
    close_end_call(wait->sock);
    socket_unlock(wait->sock);
    if (wait->cancelled)
        wait->cancelled(wait->argument);
}

static void take_doze(struct wait *wait, uint64_t deadline, bool firm)
{
    struct nap nap = {.wait = wait};

    if (!doze_begin(wait->sock, &nap.doze, wait->interest)) {
        doze_end(wait->sock, &nap.doze);
        return;
    }

    const struct sleep sleep = {.pulse = nap.doze.pulse,
                                .pulse_value = nap.doze.value,
                                .deadline = deadline,
                                .ends_at_stop = deadline != NEVER,
                                .cancelled = firm ? NULL : cancel_nap,
                                .argument = &nap};

    socket_unlock(wait->sock);
    wait->was_stopped |= sleep_on(&sleep) == SLEEP_STOPPED;
    end_nap(&nap);
}

static void take_nap(struct nap *nap, struct pollfd awaited, uint64_t deadline, bool firm)
{
    struct wait *wait = nap->wait;
    struct pollfd fds[2] = {[1] = awaited};
    const struct sleep sleep = {.fds = fds,
                                .count = COUNT_OF(fds),
                                .deadline = deadline,
                                .bell = nap->sleeper.bell,
                                .wants_bell = true,
                                .ends_at_stop = deadline != NEVER,
                                .cancelled = firm ? NULL : cancel_nap,
                                .argument = nap};

    socket_watch(wait->sock, &nap->sleeper, sleep.bell);
    socket_unlock(wait->sock);
    wait->was_stopped |= sleep_on(&sleep) == SLEEP_STOPPED;
    if (nap->lane)
        nap->lane->has_rung = fds[1].revents != 0;
    end_nap(nap);
}

/* False if there is no lane or bell to be had. As with a doze, the first time only arms. */
static bool nap_on_lane(struct wait *wait, uint64_t deadline, bool firm)
{
    struct nap nap = {.wait = wait};
    struct lane *lane = nap.lane = readiness_open_lane(wait->sock, &nap);

    if (!lane)
        return false;

    const int level = lane->ops->level(lane);

    lane->bell = nap.sleeper.bell = level >= 0 ? sleep_take_bell() : NULL;
    if (lane->bell)
        lane->ops->arm(lane);
    if (lane->bell && readiness_arm(wait->sock, wait->interest, lane->ear)) {
        take_nap(&nap, (struct pollfd){.fd = level, .events = POLLIN}, deadline, firm);
        return true;
    }
    lane->ops->close(lane);
    sleep_give_bell(nap.sleeper.bell);
    return nap.sleeper.bell != NULL;
}

static void sleep_once(struct wait *wait, uint64_t deadline, bool firm)
{
    const struct socket *sock = wait->sock;

    if (!sock->spell)
        take_nap(&(struct nap){.wait = wait, .sleeper.bell = sleep_take_bell()},
                 (struct pollfd){.fd = sock->fd, .events = (short)wait->interest}, deadline, firm);
    else if (doze_is_best(sock) || !nap_on_lane(wait, deadline, firm))
        take_doze(wait, deadline, firm);
}

static bool is_on_channel(const struct wait *wait)
{
    const struct spell *spell = wait->sock->spell;

    if (!spell)
        return false;
    return wait->interest == POLLIN
               ? spell->reads_channel || source_next(&spell->stream).source == SOURCE_CHANNEL
               : spell->sink == SINK_CHANNEL;
}

static void step(struct wait *wait, uint64_t deadline, bool firm)
{
    struct socket *sock = wait->sock;

    if (wait->stage == WAIT_FRESH) {
        readiness_flush(sock);
        wait->stage = is_on_channel(wait) && spin_begin(&wait->spin, readiness_awaits_worker(sock))
                          ? WAIT_SPINNING
                          : WAIT_SLEEPING;
    }
    if (wait->stage == WAIT_SPINNING) {
        socket_unlock(sock);
        const bool goes_on = spin_turn(&wait->spin, deadline);
        socket_lock(sock);
        if (!goes_on || !is_on_channel(wait))
            wait->stage = WAIT_SLEEPING;
    } else {
        sleep_once(wait, deadline, firm);
    }
}

int blocking_step(struct wait *wait)
{
    if (wait->stage == WAIT_FRESH && !blocking_is_allowed(wait->sock, wait->flags)) {
        readiness_note_empty_look(wait->sock);
        return -EAGAIN;
    }

    const int verdict = blocking_verdict(wait);

    if (verdict == 0)
        step(wait, wait->deadline, false);
    return verdict;
}

void blocking_step_firmly(struct wait *wait, bool heeds_deadline)
{
    step(wait, heeds_deadline ? wait->deadline : NEVER, true);
}
