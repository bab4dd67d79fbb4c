/* Half-close, close, resets and SIGPIPE. */
#include "tests/conformance/conformance.h"

#define ENDED (POLLIN | POLLOUT | POLLRDHUP)

CASE(half_close, 0)
{
    const struct pair p = warm_pair();

    put(p.near, 5000);
    shut(p.near, SHUT_WR);
    await_event(p.far, POLLRDHUP);
    EQUAL(events_now(p.far), ENDED);
    EQUAL(events_now(p.near), POLLOUT);
    get_eof(p.far);
    EACH (reader, readers)
        EQUAL(read_by(p.far, reader - readers), 0);
    put(p.far, 30000);
    get_unread(p.near);
    put(p.far, 10);
    shut(p.far, SHUT_WR);
    EQUAL(events_now(p.far), ENDED | POLLHUP);
    await_event(p.near, POLLHUP);
    EQUAL(events_now(p.near), ENDED | POLLHUP);
    get_eof(p.near);
}

CASE_WITH(shutdown_with_a_full_window, 0, NO_STALL)
{
    const struct pair p = warm_pair();

    fill(p.near);
    shut(p.near, SHUT_WR);
    EQUAL(events_now(p.near), POLLOUT);
    get_eof(p.far);
}

CASE(shutdown_for_reading, 0)
{
    const struct pair p = warm_pair();

    deliver(p.far, 100);
    shut(p.near, SHUT_RD);
    EQUAL(events_now(p.near), ENDED);
    get_eof(p.near);
    EQUAL(events_now(p.far), POLLOUT);
    deliver(p.far, 10);
    get_eof(p.near);
    put(p.near, 10);
    get(p.far, 10);
}

CASE(shutdown_both_ways, 0)
{
    const struct pair p = warm_pair();

    FAILS(shutdown(p.near->fd, 7), EINVAL);
    put(p.near, 100);
    allow_replay(p.near);
    shut(p.near, SHUT_RDWR);
    shut(p.near, SHUT_WR);
    EQUAL(events_now(p.near), ENDED | POLLHUP);
    get_eof(p.near);
    FAILS(write_once(p.near, 1), EPIPE);
    get_eof(p.far);
}

CASE(late_shutdown_is_not_connected, 0)
{
    const struct pair p = warm_pair();

    shut(p.near, SHUT_WR);
    get_eof(p.far);
    close_end(p.far);
    get_eof(p.near);
    AWAIT(shutdown(p.near->fd, SHUT_RDWR) == -1);
    EQUAL(errno, ENOTCONN);
}

CASE(close_delivers_what_was_written, 0)
{
    const struct pair p = warm_pair();

    fill(p.near);
    close_end(p.near);
    get_eof(p.far);
    EQUAL(events_now(p.far), ENDED);
}

CASE(close_shows_before_the_bytes_are_read, 0)
{
    const struct pair p = warm_pair();

    put(p.near, 1000);
    close_end(p.near);
    await_event(p.far, POLLRDHUP);
    EQUAL(queued(p.far, FIONREAD), 1000);
    get_eof(p.far);
}

CASE(lingering_close_delivers, 0)
{
    const struct pair p = warm_pair();

    set_linger(p.near, 5);
    put(p.near, 20000);
    allow_replay(p.near);
    close_end(p.near);
    get_eof(p.far);
}

static void expect_reset(struct end *end)
{
    await_event(end, POLLERR);
    EQUAL(events_now(end), ENDED | POLLHUP | POLLERR);
    FAILS(read_once(end, 1), ECONNRESET);
    EQUAL(events_now(end), ENDED | POLLHUP);
    EQUAL(read_once(end, 1), 0);
    FAILS(write_once(end, 1), EPIPE);
}

CASE(close_with_unread_bytes_resets, 0)
{
    const struct pair p = warm_pair();

    deliver(p.far, 10);
    close_end(p.near);
    expect_reset(p.far);
}

CASE(zero_linger_resets, 0)
{
    const struct pair p = warm_pair();

    set_linger(p.near, 0);
    close_end(p.near);
    expect_reset(p.far);
}

CASE(reset_wakes_a_reader, THREADS)
{
    const struct pair p = warm_pair();
    struct call *reader = blocked_call(read_once, p.far, 1);

    set_linger(p.near, 0);
    close_end(p.near);
    FAILS(join_call(reader), ECONNRESET);
}

CASE(bytes_before_a_reset_can_be_read, 0)
{
    const struct pair p = warm_pair();

    deliver(p.near, 1000);
    set_linger(p.near, 0);
    close_end(p.near);
    await_event(p.far, POLLERR);
    get_unread(p.far);
    expect_reset(p.far);
}

CASE(so_error_takes_the_reset, 0)
{
    const struct pair p = warm_pair();

    set_linger(p.near, 0);
    close_end(p.near);
    await_event(p.far, POLLERR);
    EQUAL(get_option(p.far->fd, SOL_SOCKET, SO_ERROR), ECONNRESET);
    EQUAL(get_option(p.far->fd, SOL_SOCKET, SO_ERROR), 0);
    EQUAL(read_once(p.far, 1), 0);
}

CASE(write_takes_the_reset, 0)
{
    const struct pair p = warm_pair();

    set_linger(p.near, 0);
    close_end(p.near);
    await_event(p.far, POLLERR);
    FAILS(send_once(p.far, 1, 0), ECONNRESET);
    FAILS(write_once(p.far, 1), EPIPE);
}

CASE(write_to_a_closed_peer, 0)
{
    const struct pair p = warm_pair();

    close_end(p.near);
    get_eof(p.far);
    settle(p.far);
    put(p.far, 1);
    await_event(p.far, POLLERR);
    FAILS(write_once(p.far, 1), EPIPE);
    EQUAL(read_once(p.far, 1), 0);
}

/* The writer makes no other call, which might have shown it the end. */
CASE(writer_alone_learns_of_a_close, 0)
{
    const struct pair p = warm_pair();

    settle(p.far);
    close_end(p.near);
    AWAIT(write_once(p.far, 1) == -1);
    CHECK(errno == EPIPE || errno == ECONNRESET);
}

CASE(close_wakes_a_blocked_writer, THREADS)
{
    const struct pair p = warm_pair();

    fill(p.far);
    settle(p.far);

    struct call *writer = blocked_call(write_once, p.far, FLOOD);

    close_end(p.near);

    /* A deeper buffer takes a part first, and leaves the error to the next write. */
    const ssize_t written = join_call(writer);

    CHECK(written < (ssize_t)FLOOD);
    FAILS(written > 0 ? write_once(p.far, 1) : written, ECONNRESET);
}

CASE(close_cuts_a_large_write_short, THREADS)
{
    const struct pair p = warm_pair();
    struct call *writer = start_call(write_once, p.far, FLOOD);

    get(p.near, MIB);
    await_event(p.near, POLLIN);
    settle(p.far);
    close_end(p.near);

    const ssize_t written = join_call(writer);

    CHECK(written >= (ssize_t)MIB && written < (ssize_t)FLOOD);
    EQUAL(write_once(p.far, 1), -1);
}

CASE(every_writer_raises_sigpipe, SIGNALS)
{
    const struct pair p = warm_pair();

    (void)signal(SIGPIPE, count_signal);
    shut(p.near, SHUT_WR);
    EACH (writer, writers) {
        FAILS(write_by(p.near, writer - writers), EPIPE);
        EQUAL(handled, writer - writers + 1);
    }
    handled = 0;
    FAILS(send_once(p.near, 1, MSG_NOSIGNAL), EPIPE);
    EQUAL(handled, 0);
    (void)signal(SIGPIPE, SIG_IGN);
    FAILS(send_once(p.near, 1, 0), EPIPE);
    get_eof(p.far);
}

STEP(write_until_killed)
{
    for (;;)
        send_once(end, 100, 0);
}

CASE(sigpipe_kills_by_default, PROCESSES)
{
    const struct cast c = warm_cast();
    int status;

    tell(c.near, settle, 0);
    tell(c.far, close_end, 0);
    leave_by(c.near, write_until_killed);
    MUST(waitpid(c.near->pid, &status, 0));
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE);
}

CASE(disconnect_resets_the_peer, 0)
{
    const struct pair p = warm_pair();
    const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};

    settle(p.near);
    settle(p.far);
    MUST(connect(p.near->fd, &nowhere, sizeof(nowhere)));
    expect_reset(p.far);
    EQUAL(write_once(p.near, 1), -1);
}
