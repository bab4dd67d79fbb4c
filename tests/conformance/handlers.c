/* Handlers that use the socket, or never return to the call that they interrupted. */
#include "tests/conformance/conformance.h"

#include <setjmp.h>
#include <time.h>

static struct pair in_handler;
static sigjmp_buf way_out;

static void write_to_peer(int number)
{
    put(in_handler.far, 1);
    count_signal(number);
}

CASE(handler_writes_what_the_read_waits_for, SIGNALS)
{
    const struct pair p = in_handler = warm_pair();
    struct call *call = blocked_call(read_once, p.near, 1);

    handle(SIGUSR1, write_to_peer, SA_RESTART);
    interrupt(call);
    EQUAL(join_call(call), 1);
}

static void write_one(int number)
{
    const int saved = errno;

    (void)number;
    if (send(in_handler.near->fd, "h", 1, MSG_DONTWAIT) == 1)
        handled++;
    else
        EQUAL(errno, EAGAIN);
    errno = saved;
}

static ssize_t count_from_handler(struct end *end, size_t unused)
{
    char bytes[4096];
    ssize_t found = 0;

    (void)unused;
    for (ssize_t got; (got = MUST(read(end->fd, bytes, sizeof(bytes)))) > 0;)
        while (got-- > 0)
            found += bytes[got] == 'h';
    return found;
}

/* The handler lands at any instruction of a write to the same socket. */
CASE(handler_writes_inside_a_write, SIGNALS)
{
    const struct pair p = in_handler = warm_pair();
    const sigset_t open = block_sigusr1();
    struct call *reader = start_call(count_from_handler, p.far, 0);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    const struct itimerspec soon = {.it_value = {0, 100000}};
    timer_t timer;

    handle(SIGUSR1, write_one, SA_RESTART);
    EQUAL(pthread_sigmask(SIG_SETMASK, &open, NULL), 0);
    MUST(timer_create(CLOCK_MONOTONIC, &event, &timer));
    while (handled < 300) {
        struct itimerspec left;

        MUST(timer_settime(timer, 0, &soon, NULL));
        do {
            for (int i = 0; i < 20; i++)
                EQUAL(write(p.near->fd, "m", 1), 1);
            MUST(timer_gettime(timer, &left));
        } while (left.it_value.tv_nsec > 0);
    }
    block_sigusr1();
    shut(p.near, SHUT_WR);
    EQUAL(join_call(reader), handled);
}

static void close_near(int number)
{
    close(in_handler.near->fd);
    count_signal(number);
}

CASE(handler_closes_under_a_read, SIGNALS)
{
    const struct pair p = in_handler = warm_pair();
    struct call *call = blocked_call(read_once, p.near, 1);

    settle(p.near);
    handle(SIGUSR1, close_near, SA_RESTART);
    interrupt(call);
    FAILS(join_call(call), EBADF);
    get_eof(p.far);
}

static void jump_out(int number)
{
    count_signal(number);
    siglongjmp(way_out, 1);
}

static ssize_t read_until_jump(struct end *end, size_t unused)
{
    (void)unused;
    return sigsetjmp(way_out, 1) ? 0 : read_once(end, 1) + 2;
}

static ssize_t wait_until_jump(struct end *end, size_t waiter)
{
    return sigsetjmp(way_out, 1) ? 0 : await_input_by(end, waiter) + 2;
}

static void jump_out_of(call_body *body, struct pair p, size_t argument)
{
    struct call *call = blocked_call(body, p.near, argument);

    interrupt(call);
    EQUAL(join_call(call), 0);
    call = blocked_call(read_once, p.near, 1);
    put(p.far, 1);
    EQUAL(join_call(call), 1);
}

CASE(handler_jumps_out_of_a_wait, SIGNALS)
{
    const struct pair p = warm_pair();

    handle(SIGUSR1, jump_out, 0);
    jump_out_of(read_until_jump, p, 0);
    EACH (waiter, waiters)
        jump_out_of(wait_until_jump, p, waiter - waiters);
    close_end(p.near);
    get_eof(p.far);
}

static ssize_t write_until_jump(struct end *end, size_t size)
{
    char *const buffer = map_buffer(size);

    next_bytes(end, buffer, size);
    if (!sigsetjmp(way_out, 1))
        return write(end->fd, buffer, size) + 2;
    explicit_bzero(buffer, size);
    return 0;
}

/* What was sent is unknown, but it is a true start of the stream, whatever the buffer holds now. */
CASE(handler_jumps_out_of_a_large_write, SIGNALS)
{
    const struct pair p = warm_pair();
    struct call *call = start_call(write_until_jump, p.near, FLOOD);

    handle(SIGUSR1, jump_out, 0);
    get(p.far, 100 * KIB);
    interrupt(call);
    EQUAL(join_call(call), 0);
    shut(p.near, SHUT_WR);
    while (MUST(read_once(p.far, MIB)) > 0)
        continue;
}

static void keep_both_ends_busy(int number)
{
    for (int i = 0; i < 100; i++)
        exchange(in_handler);
    count_signal(number);
}

/* A meeting starts a thread, and the handler may have interrupted malloc(). */
CASE(no_meeting_starts_inside_a_handler, SIGNALS)
{
    const struct pair p = in_handler = cold_pair();

    handle(SIGUSR1, keep_both_ends_busy, 0);
    MUST(raise(SIGUSR1));
    EQUAL(handled, 1);
    nap_ms(QUIET_MS);
    CHECK(!on_link() || record_of(p.near).reason == REASON_SHORT);
    warm_up(p);
}

/* The thread lives on, and never calls the library again. */
static ssize_t read_until_jump_and_rest(struct end *end, size_t unused)
{
    read_until_jump(end, unused);
    return pause();
}

CASE(a_jump_out_of_a_read_on_tcp_bars_no_shift, SIGNALS)
{
    const struct pair p = cold_pair();
    struct call *call = blocked_call(read_until_jump_and_rest, p.near, 0);

    handle(SIGUSR1, jump_out, 0);
    interrupt(call);
    warm_up(p);
    cancel_call(call);
}

static _Atomic bool may_return;

static void linger_in_handler(int number)
{
    count_signal(number);
    while (!may_return)
        nap_ms(1);
}

/* To the library, a handler that takes its time looks like one that has jumped. */
CASE(a_read_on_tcp_that_restarts_after_the_shift_gets_its_byte, SIGNALS)
{
    const struct pair p = cold_pair();
    struct call *call = blocked_call(read_once, p.near, 1);

    handle(SIGUSR1, linger_in_handler, SA_RESTART);
    interrupt(call);
    warm_up(p);
    may_return = true;
    put(p.far, 1);
    EQUAL(join_call(call), 1);
    expect_hand_back(p.near, REASON_ESCAPE);
}
