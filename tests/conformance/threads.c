/* Several threads on one socket, and cancellation. */
#include "tests/conformance/conformance.h"

#define CROWD 4
#define MESSAGES 2000

static ssize_t write_own_letter(struct end *end, size_t letter)
{
    char bytes[16];

    memset(bytes, (int)letter, sizeof(bytes));
    for (size_t i = 0; i < MESSAGES; i++)
        EQUAL(write(end->fd, bytes, 1 + i % 16), 1 + i % 16);
    return 0;
}

static _Atomic size_t letters[CROWD];

static ssize_t count_letters(struct end *end, size_t size)
{
    unsigned char bytes[256];

    for (ssize_t got; (got = MUST(read(end->fd, bytes, size))) > 0;)
        while (got-- > 0) {
            CHECK(bytes[got] < CROWD);
            letters[bytes[got]]++;
        }
    return 0;
}

CASE(many_readers_and_writers, THREADS)
{
    const struct pair p = warm_pair();
    struct call *writing[CROWD];
    struct call *reading[CROWD];

    for (size_t i = 0; i < CROWD; i++)
        reading[i] = start_call(count_letters, p.far, 50 * (i + 1));
    for (size_t i = 0; i < CROWD; i++)
        writing[i] = start_call(write_own_letter, p.near, i);
    for (size_t i = 0; i < CROWD; i++)
        join_call(writing[i]);
    shut(p.near, SHUT_WR);
    for (size_t i = 0; i < CROWD; i++)
        join_call(reading[i]);
    for (size_t i = 0; i < CROWD; i++)
        EQUAL(letters[i], MESSAGES / 16 * (16 * 17 / 2));
}

CASE(each_blocked_reader_gets_a_byte, THREADS)
{
    const struct pair p = warm_pair();
    struct call *calls[CROWD];

    for (size_t i = 0; i < CROWD; i++)
        calls[i] = blocked_call(count_letters, p.near, 1);
    EQUAL(write(p.far->fd, "\0\1\2\3", CROWD), CROWD);
    for (size_t i = 0; i < CROWD; i++)
        AWAIT(letters[i] == 1);
    close_end(p.far);
    for (size_t i = 0; i < CROWD; i++)
        join_call(calls[i]);
}

CASE(blocked_reader_and_writer_wake_apart, THREADS)
{
    const struct pair p = warm_pair();

    fill(p.near);

    struct call *writer = blocked_call(write_once, p.near, 10);
    struct call *reader = blocked_call(read_once, p.near, 1);

    put(p.far, 1);
    EQUAL(join_call(reader), 1);
    reader = blocked_call(read_once, p.near, 1);
    get_unread(p.far);
    EQUAL(join_call(writer), 10);
    put(p.far, 1);
    EQUAL(join_call(reader), 1);
}

CASE(reader_from_before_the_link_wakes, THREADS)
{
    const struct pair p = cold_pair();
    struct call *reader = blocked_call(read_once, p.near, 1);

    AWAIT((put(p.near, 1000), get_unread(p.far), record_of(p.near).sending_on == options.carrier));
    put(p.far, 1);
    EQUAL(join_call(reader), 1);
    warm_up(p);
}

CASE(ping_pong_loses_no_wake_up, THREADS)
{
    const struct pair p = warm_pair();
    struct call *peer = start_call(echo, p.far, 500);

    for (size_t i = 0; i < 500; i++) {
        put(p.near, 1);
        EQUAL(await_input_by(p.near, i % 9), 1);
        get(p.near, 1);
    }
    join_call(peer);
}

static ssize_t connect_and_close(struct end *unused, size_t rounds)
{
    (void)unused;
    for (size_t i = 0; i < rounds; i++) {
        const struct pair p = warm_pair();

        put(p.near, 1000);
        close_end(p.near);
        get_eof(p.far);
        close_end(p.far);
    }
    return 0;
}

CASE(connections_come_and_go_in_many_threads, THREADS)
{
    struct call *calls[3];

    for (size_t i = 0; i < COUNT_OF(calls); i++)
        calls[i] = start_call(connect_and_close, NULL, 2);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        join_call(calls[i]);
}

/* The call in progress keeps the socket open. To a race detector the case itself is a race. */
CASE(close_under_a_blocked_reader, 0)
{
    const struct pair p = warm_pair();
    struct call *reader = blocked_call(read_once, p.near, 10);

    close_end(p.near);
    await_blocked(reader);
    EQUAL(events_now(p.far), POLLOUT);
    put(p.far, 1);
    EQUAL(join_call(reader), 1);
    get_eof(p.far);
}

/* This is how Java closes. */
CASE(dup2_and_a_signal_under_a_blocked_reader, SIGNALS)
{
    const struct pair p = warm_pair();
    struct call *reader = blocked_call(read_once, p.near, 10);
    int ended[2];

    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ended));
    MUST(close(ended[1]));
    settle(p.near);
    handle(SIGUSR1, count_signal, 0);
    MUST(dup2(ended[0], p.near->fd));
    interrupt(reader);
    FAILS(join_call(reader), EINTR);
    EQUAL(read_once(p.near, 1), 0);
    get_eof(p.far);
}

CASE(shutdown_under_a_blocked_reader, THREADS)
{
    const struct pair p = warm_pair();
    struct call *reader = blocked_call(read_once, p.near, 10);

    shut(p.near, SHUT_WR);
    await_blocked(reader);
    shut(p.near, SHUT_RD);
    EQUAL(join_call(reader), 0);
}

CASE(shutdown_under_a_blocked_writer, THREADS)
{
    const struct pair p = warm_pair();

    fill(p.near);

    struct call *writer = blocked_call(write_once, p.near, MIB);

    shut(p.near, SHUT_WR);
    FAILS(join_call(writer), EPIPE);
    get_eof(p.far);
}

CASE(shutdown_in_the_middle_of_a_large_write, THREADS)
{
    const struct pair p = warm_pair();
    struct call *writer = start_call(write_once, p.near, FLOOD);

    get(p.far, MIB);
    shut(p.near, SHUT_WR);
    CHECK(join_call(writer) >= (ssize_t)MIB);
    get_eof(p.far);
}

CASE(cancel_every_reader_and_waiter, THREADS | SIGNALS)
{
    const struct pair p = warm_pair();

    EACH (reader, readers)
        if (strcmp(reader->name, "syscall_read") != 0)
            cancel_call(blocked_call(read_by, p.near, reader - readers));
    EACH (waiter, waiters)
        cancel_call(blocked_call(await_input_by, p.near, waiter - waiters));

    struct call *reader = blocked_call(read_once, p.near, 1);

    put(p.far, 1);
    EQUAL(join_call(reader), 1);
    close_end(p.near);
    get_eof(p.far);
}

CASE(cancel_a_large_write, THREADS | SIGNALS)
{
    const struct pair p = warm_pair();
    struct call *writer = start_call(write_once, p.near, FLOOD);

    get(p.far, MIB);
    cancel_call(writer);
    close_end(p.near);
    while (MUST(read_once(p.far, MIB)) > 0)
        continue;
}

static ssize_t write_when_cancelled(struct end *end, size_t unused)
{
    (void)unused;
    pthread_cancel(pthread_self());
    return write_once(end, 1);
}

static ssize_t read_when_cancelled(struct end *end, size_t unused)
{
    (void)unused;
    pthread_cancel(pthread_self());
    return read_once(end, 1);
}

/* Else a thread that always finds its socket ready could never be cancelled. */
CASE(calls_that_need_not_wait_are_cancellation_points, THREADS | SIGNALS)
{
    const struct pair p = warm_pair();

    deliver(p.far, 1);
    join_cancelled_call(start_call(write_when_cancelled, p.near, 0));
    join_cancelled_call(start_call(read_when_cancelled, p.near, 0));
    exchange(p);
}

CASE(a_read_cancelled_on_tcp_bars_no_shift, THREADS)
{
    const struct pair p = cold_pair();

    cancel_call(blocked_call(read_once, p.near, 1));
    warm_up(p);
}

CASE(shutdown_wakes_a_read_from_before_the_shift, THREADS)
{
    const struct pair p = cold_pair();
    struct call *reader = blocked_call(read_once, p.near, 1);

    AWAIT((put(p.near, 64), get(p.far, 64), record_of(p.near).sending_on == options.carrier));
    p.near->settled = p.far->settled = true;
    shut(p.near, SHUT_RD);
    EQUAL(join_call(reader), 0);
}
