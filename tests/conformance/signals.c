/* Signals that arrive during a call, whether it sleeps or spins. */
#include "tests/conformance/conformance.h"

#include <sched.h>

/* A spin that is far longer than await_blocked() waits for, so the signal lands inside it. */
#define LONG_SPIN "SHUNT_SPIN_US=1000000"

/* A waiter spins only while spinning has been paying off. */
static void make_spinning_pay(struct pair p)
{
    struct call *peer = start_call(echo, p.far, 10);

    for (int i = 0; i < 10; i++) {
        put(p.near, 1);
        get(p.near, 1);
    }
    join_call(peer);
}

static void signal_readers(int flags, size_t stride)
{
    const struct pair p = warm_pair();

    handle(SIGUSR1, count_signal, flags);
    EACH (reader, readers) {
        if ((reader - readers) % stride)
            continue;
        make_spinning_pay(p);

        struct call *call = blocked_call(read_by, p.near, reader - readers);

        interrupt(call);
        if (flags & SA_RESTART) {
            await_blocked(call);
            put(p.far, 1);
            EQUAL(join_call(call), 1);
        } else {
            FAILS(join_call(call), EINTR);
        }
    }
}

static void interrupt_waiters(size_t stride)
{
    const struct pair p = warm_pair();

    handle(SIGUSR1, count_signal, SA_RESTART);
    EACH (waiter, waiters) {
        if ((waiter - waiters) % stride)
            continue;
        make_spinning_pay(p);

        struct call *call = blocked_call(await_input_by, p.near, waiter - waiters);

        interrupt(call);
        FAILS(join_call(call), EINTR);
    }
}

/* With this policy, being woken does not take the core from whoever woke it. */
static ssize_t wait_meekly_on_set(struct end *end, size_t set)
{
    (void)end;
    MUST(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}));
    return epoll_wait((int)set, &(struct epoll_event){0}, 1, -1);
}

/* A set's first shifted socket wakes its sleeper in vain, and here a signal comes with that. */
CASE(a_wait_is_interrupted_as_its_set_gains_a_socket, SIGNALS)
{
    const struct pair p = warm_pair();
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(MUST(sched_getcpu()), &one);
    MUST(sched_setaffinity(0, sizeof one, &one));
    handle(SIGUSR1, count_signal, SA_RESTART);
    for (int round = 0; round < 5; round++) {
        const int set = MUST(epoll_create1(0));
        struct call *call = blocked_call(wait_meekly_on_set, p.near, set);

        MUST(control(set, EPOLL_CTL_ADD, p.near->fd, EPOLLIN));
        interrupt(call);
        FAILS(join_call(call), EINTR);
        MUST(close(set));
    }
}

CASE(every_reader_is_interrupted, SIGNALS)
{
    signal_readers(0, 1);
}

CASE(every_reader_restarts, SIGNALS)
{
    signal_readers(SA_RESTART, 1);
}

CASE(no_waiter_restarts, SIGNALS)
{
    interrupt_waiters(1);
}

CASE_WITH(spinning_reader_is_interrupted, SIGNALS, LONG_SPIN)
{
    signal_readers(0, 9);
}

CASE_WITH(spinning_reader_restarts, SIGNALS, LONG_SPIN)
{
    signal_readers(SA_RESTART, 9);
}

CASE_WITH(spinning_waiter_is_interrupted, SIGNALS, LONG_SPIN)
{
    interrupt_waiters(2);
}

CASE(writer_is_interrupted_or_restarts, SIGNALS)
{
    const struct pair p = warm_pair();

    fill(p.near);
    handle(SIGUSR1, count_signal, 0);

    struct call *call = blocked_call(write_once, p.near, MIB);

    interrupt(call);
    FAILS(join_call(call), EINTR);
    handle(SIGUSR1, count_signal, SA_RESTART);
    call = blocked_call(write_once, p.near, 10);
    interrupt(call);
    await_blocked(call);
    get_unread(p.far);
    EQUAL(join_call(call), 10);
    get_unread(p.far);
}

CASE(large_write_returns_what_it_had_sent, SIGNALS)
{
    const struct pair p = warm_pair();
    struct call *call = start_call(write_once, p.near, FLOOD);
    const uint64_t start = p.far->received;

    handle(SIGUSR1, count_signal, SA_RESTART);
    get(p.far, MIB);
    await_blocked(call);
    interrupt(call);

    const ssize_t written = join_call(call);

    CHECK(written >= (ssize_t)MIB && written < (ssize_t)FLOOD);
    shut(p.near, SHUT_WR);
    get_eof(p.far);
    EQUAL(p.far->received - start, written);
}

CASE(waitall_returns_what_it_had, SIGNALS)
{
    const struct pair p = warm_pair();

    handle(SIGUSR1, count_signal, SA_RESTART);
    deliver(p.far, 10);

    struct call *call = blocked_call(wait_all, p.near, 20);

    interrupt(call);
    EQUAL(join_call(call), 10);
}

CASE(timeout_forbids_a_restart, SIGNALS)
{
    const struct pair p = warm_pair();

    handle(SIGUSR1, count_signal, SA_RESTART);
    set_timeout(p.near, SO_RCVTIMEO, 1000000);

    struct call *call = blocked_call(read_once, p.near, 1);

    interrupt(call);
    FAILS(join_call(call), EINTR);
}

CASE(signal_restarts_and_siginterrupt_undoes_it, SIGNALS)
{
    const struct pair p = warm_pair();
    struct call *call = blocked_call(read_once, p.near, 1);

    CHECK(signal(SIGUSR1, count_signal) == SIG_DFL);
    interrupt(call);
    await_blocked(call);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    MUST(siginterrupt(SIGUSR1, 1));
#pragma GCC diagnostic pop
    interrupt(call);
    FAILS(join_call(call), EINTR);
}

CASE(ignored_signals_and_other_threads_do_not_interrupt, SIGNALS)
{
    const struct pair p = warm_pair();
    struct call *call = blocked_call(read_once, p.near, 1);

    handle(SIGUSR1, count_signal, 0);
    handle(SIGUSR2, SIG_IGN, 0);
    EQUAL(pthread_kill(call->thread, SIGUSR2), 0);
    EQUAL(pthread_kill(call->thread, SIGCHLD), 0);
    MUST(raise(SIGUSR1));
    await_blocked(call);
    put(p.far, 1);
    EQUAL(join_call(call), 1);
}

CASE(mask_lets_a_pending_signal_in, SIGNALS)
{
    const struct pair p = warm_pair();
    const sigset_t open = block_sigusr1();

    handle(SIGUSR1, count_signal, SA_RESTART);
    EACH (waiter, waiters) {
        if (!waiter->takes_mask)
            continue;
        handled = 0;
        MUST(kill(getpid(), SIGUSR1));
        EQUAL(waiter->call(p.near->fd, POLLIN, 1, NULL), 0);
        EQUAL(waiter->call(p.near->fd, POLLOUT, -1, &open), 1);
        EQUAL(handled, 0);
        FAILS(waiter->call(p.near->fd, POLLIN, -1, &open), EINTR);
        EQUAL(handled, 1);
    }
}

static void expect_mask_to_outlast_two_signals(const struct end *end)
{
    sigset_t none;
    sigset_t after;

    sigemptyset(&none);
    EACH (waiter, waiters) {
        if (!waiter->takes_mask)
            continue;
        handled = 0;
        MUST(raise(SIGUSR1));
        MUST(raise(SIGUSR2));
        FAILS(waiter->call(end->fd, POLLIN, -1, &none), EINTR);
        EQUAL(handled, 2);
        MUST(sigprocmask(SIG_BLOCK, NULL, &after));
        CHECK(sigismember(&after, SIGUSR1) && sigismember(&after, SIGUSR2));
    }
}

CASE(mask_lets_two_signals_in_at_once, SIGNALS)
{
    const struct pair p = cold_pair();
    sigset_t both;

    sigemptyset(&both);
    sigaddset(&both, SIGUSR1);
    sigaddset(&both, SIGUSR2);
    MUST(sigprocmask(SIG_BLOCK, &both, NULL));
    handle(SIGUSR1, count_signal, 0);
    handle(SIGUSR2, count_signal, 0);
    expect_mask_to_outlast_two_signals(p.near);
    warm_up(p);
    expect_mask_to_outlast_two_signals(p.near);
}

CASE(mask_with_no_timeout, SIGNALS)
{
    const struct pair p = warm_pair();
    const sigset_t open = block_sigusr1();

    handle(SIGUSR1, count_signal, 0);
    EACH (waiter, waiters) {
        if (!waiter->takes_mask)
            continue;
        MUST(raise(SIGUSR1));
        EQUAL(waiter->call(p.near->fd, POLLIN, 0, &open), waiter->name[0] == 'e' ? 0 : -1);
    }
}

static ssize_t await_input_masked(struct end *end, size_t waiter)
{
    sigset_t all;

    sigfillset(&all);
    return waiters[waiter].call(end->fd, POLLIN, -1, &all);
}

static void hold_signals_back(void)
{
    const struct pair p = warm_pair();

    handle(SIGUSR1, count_signal, 0);
    EACH (waiter, waiters) {
        if (!waiter->takes_mask)
            continue;
        handled = 0;

        struct call *call = blocked_call(await_input_masked, p.near, waiter - waiters);

        EQUAL(pthread_kill(call->thread, SIGUSR1), 0);
        nap_ms(QUIET_MS);
        EQUAL(handled, 0);
        put(p.far, 1);
        EQUAL(join_call(call), 1);
        EQUAL(handled, 1);
        get(p.near, 1);
    }
}

CASE(mask_holds_a_signal_back, SIGNALS)
{
    hold_signals_back();
}

CASE_WITH(mask_holds_a_signal_back_in_a_spin, SIGNALS, LONG_SPIN)
{
    hold_signals_back();
}

static ssize_t wait_masked_in_set(struct end *end, size_t set)
{
    sigset_t all;

    (void)end;
    sigfillset(&all);
    return epoll_pwait((int)set, &(struct epoll_event){0}, 1, -1, &all);
}

CASE_WITH(mask_holds_a_signal_back_past_a_spin, SIGNALS | NATIVE, "SHUNT_SPIN_US=150000")
{
    const struct pair p = warm_pair();

    handle(SIGUSR1, count_signal, 0);

    struct call *call = start_call(wait_masked_in_set, p.near, set_with(p.near->fd, EPOLLIN));

    await_spun(call, 10);
    EQUAL(pthread_kill(call->thread, SIGUSR1), 0);
    await_blocked(call);
    EQUAL(handled, 0);
    put(p.far, 1);
    EQUAL(join_call(call), 1);
    EQUAL(handled, 1);
    get(p.near, 1);
}

static ssize_t wait_once_in_set(struct end *end, size_t set)
{
    struct epoll_event event;

    (void)end;
    return epoll_wait((int)set, &event, 1, -1);
}

/* The waiter may see the byte before it is taken. If not, the signal must end its wait. */
CASE(a_signal_beside_a_vain_wake_up, THREADS | SIGNALS | SHM_ONLY)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN);

    handle(SIGUSR1, count_signal, 0);
    for (int round = 0; round < 20; round++) {
        struct call *call = blocked_call(wait_once_in_set, p.near, set);

        /* So that it does not run as soon as it is woken. */
        EQUAL(pthread_setschedparam(call->thread, SCHED_BATCH, &(struct sched_param){0}), 0);
        put(p.far, 1);
        get(p.near, 1);
        pthread_kill(call->thread, SIGUSR1);
        CHECK(join_call(call) == 1 || errno == EINTR);
    }
}
