/* Cases that act at a moment which only neighbour.so, behind Shunt, can show them. */
#include "tests/conformance/conformance.h"

#include <dlfcn.h>

static struct pair pair;
static _Atomic int sleeps;
static void (*before_second_sleep)(void);

/* The byte has gone when the waiter looks, so its first sleep ends in vain. */
static void before_sleep(void)
{
    if (++sleeps == 1) {
        put(pair.far, 1);
        get(pair.near, 1);
    } else if (sleeps == 2) {
        before_second_sleep();
    }
}

static int set_that_wakes_in_vain(void (*deed)(void))
{
    void (**const hook)(void) = dlsym(RTLD_DEFAULT, "neighbour_before_wait");

    if (!hook)
        FAIL("neighbour.so is not preloaded");
    pair = warm_pair();
    before_second_sleep = deed;
    *hook = before_sleep;
    return set_with(pair.near->fd, EPOLLIN);
}

static void raise_signal(void)
{
    EQUAL(raise(SIGUSR1), 0);
}

CASE(a_signal_between_two_sleeps_ends_the_wait, SIGNALS)
{
    const int set = set_that_wakes_in_vain(raise_signal);
    struct epoll_event event;

    handle(SIGUSR1, count_signal, SA_RESTART);
    FAILS(epoll_wait(set, &event, 1, -1), EINTR);
    EQUAL(handled, 1);
    raise_signal();
    EQUAL(handled, 2);
}

static void raise_and_write(void)
{
    raise_signal();
    put(pair.far, 1);
}

CASE(a_blocked_signal_between_them_does_not, SIGNALS)
{
    const int set = set_that_wakes_in_vain(raise_and_write);
    struct epoll_event event;
    sigset_t blocked;

    handle(SIGUSR1, count_signal, 0);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    EQUAL(pthread_sigmask(SIG_BLOCK, &blocked, NULL), 0);
    EQUAL(epoll_wait(set, &event, 1, -1), 1);
    EQUAL(handled, 0);
    EQUAL(pthread_sigmask(SIG_UNBLOCK, &blocked, NULL), 0);
    EQUAL(handled, 1);
    get(pair.near, 1);
}

static void cancel_self(void)
{
    EQUAL(pthread_cancel(pthread_self()), 0);
}

static void raise_in_cleanup(void *unused)
{
    (void)unused;
    raise_signal();
}

static ssize_t wait_with_cleanup(struct end *end, size_t set)
{
    struct epoll_event event;

    (void)end;
    pthread_cleanup_push(raise_in_cleanup, NULL);
    epoll_wait((int)set, &event, 1, -1);
    pthread_cleanup_pop(false);
    return 0;
}

CASE(a_thread_cancelled_in_its_second_sleep_gets_signals, THREADS | SIGNALS)
{
    const int set = set_that_wakes_in_vain(cancel_self);

    handle(SIGUSR1, count_signal, 0);
    join_cancelled_call(start_call(wait_with_cleanup, pair.near, set));
    EQUAL(handled, 1);
    exchange(pair);
}
