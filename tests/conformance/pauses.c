/* Readers that pause, and replays that the writer's socket has no room for. */
#include "tests/conformance/conformance.h"

/* A timeout such as programs set. The default stall timeout must be nowhere near it. */
#define PROGRAMS_TIMEOUT_MS 4000

/* The kernel's default buffers take this at once. */
CASE_WITH(send_with_a_timeout_to_a_busy_peer, 0, DEFAULT_STALL)
{
    const struct pair p = warm_pair();

    set_timeout(p.near, SO_SNDTIMEO, PROGRAMS_TIMEOUT_MS);
    put(p.near, 1000000);
    expect_hand_back(p.near, REASON_STALL);
    get_unread(p.far);
    exchange(p);
}

CASE_WITH(user_timeout_fires, 0, SMALL_WINDOW " " DEFAULT_STALL)
{
    const struct pair p = warm_pair();

    set_send_buffer(p.near, 128 * KIB);
    set_option(p.near->fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 300);
    set_timeout(p.near, SO_SNDTIMEO, PROGRAMS_TIMEOUT_MS);
    while (write_once(p.near, 16 * KIB) > 0)
        continue;
    EQUAL(errno, ETIMEDOUT);
    settle(p.near);
    settle(p.far);
}

STEP(saturate)
{
    while (!other_end(end)->settled)
        put(end, 64 * KIB);
    shut(end, SHUT_WR);
}

static bool is_back_on_the_channel(const struct end *end)
{
    const struct record record = record_of(end);

    return !on_link() || (record.shifts > end->shifts && record.receiving_on == options.carrier);
}

static uint64_t received_off_tcp(const struct end *end)
{
    const struct record record = record_of(end);

    return record.received[PATH_SHM] + record.received[PATH_BCOPY] + record.received[PATH_ZCOPY];
}

STEP(pause_and_resume)
{
    AWAIT(has_gone_back(end));

    const uint64_t before = received_off_tcp(end);
    const int64_t deadline = now_ms() + patience_ms();

    do {
        get(end, MIB);
        CHECK(now_ms() < deadline);
    } while (!is_back_on_the_channel(end) || (on_link() && received_off_tcp(end) < before + MIB));
    end->shifts = record_of(end).shifts;
}

STEP(stop_the_writer_and_drain)
{
    settle(end);
    while (MUST(read_once(end, MIB)) > 0)
        continue;
    EQUAL(unread(end), 0);
}

CASE_WITH(saturating_writer_returns_with_its_reader, PROCESSES, DEFAULT_STALL)
{
    const struct cast c = warm_cast();

    begin(c.near, saturate, 0);
    for (int round = 0; round < 3; round++) {
        trying("round %d", round);
        tell(c.far, pause_and_resume, 0);
    }
    tell(c.far, stop_the_writer_and_drain, 0);
    finish(c.near);
}

#define LARGE_WINDOW "SHUNT_WINDOW=4194304 " NO_DEADLINE

/* Shunt enlarges a send buffer that is any smaller, on some systems beyond this window. */
#define MODEST_BUFFER (208 * KIB)

enum reader {
    PAUSED,
    STOPPED,
};

/* The near end's channel holds far more unread bytes than its socket would take. */
static struct cast overfull_cast(enum reader reader)
{
    const struct cast c = warm_cast();

    tell(c.near, fill, 0);
    tell(c.near, set_send_buffer, MODEST_BUFFER);
    tell(c.near, settle, 0);
    tell(c.far, settle, 0);
    if (reader == STOPPED)
        stop_actor(c.far);
    return c;
}

static void writer_exits(enum reader reader)
{
    const struct cast c = overfull_cast(reader);

    leave(c.near);
    continue_actor(c.far);
    tell(c.far, get_eof, 0);
}

/* What the socket's next writer sends must come after all of them. */
static void write_on(struct actor *writer, struct actor *reader)
{
    const size_t waiting = unread(end_of(reader));

    begin(writer, put, 5000);
    await_asleep(writer);
    continue_actor(reader);
    tell(reader, get, waiting + 5000);
    finish(writer);
    converse(writer, reader);
}

static void writer_execs(enum reader reader)
{
    const struct cast c = overfull_cast(reader);

    tell(c.near, drop_preload, 0);
    tell(c.near, exec_self, 0);
    write_on(c.near, c.far);
    leave(c.near);
    tell(c.far, get_eof, 0);
}

static void writer_spawns(enum reader reader)
{
    const struct cast c = overfull_cast(reader);
    struct actor *child = forked(c.near);

    tell(child, drop_preload, 0);
    tell(child, exec_self, 0);
    write_on(child, c.far);
    leave(child);
    shift_again(c);
}

CASE_WITH(writer_exits_while_the_reader_pauses, PROCESSES | SLOW, LARGE_WINDOW)
{
    writer_exits(PAUSED);
}

CASE_WITH(writer_exits_while_the_reader_is_stopped, PROCESSES, LARGE_WINDOW)
{
    writer_exits(STOPPED);
}

CASE_WITH(writer_execs_while_the_reader_pauses, PROCESSES, LARGE_WINDOW)
{
    writer_execs(PAUSED);
}

CASE_WITH(writer_execs_while_the_reader_is_stopped, PROCESSES | SLOW, LARGE_WINDOW)
{
    writer_execs(STOPPED);
}

CASE_WITH(writer_spawns_while_the_reader_pauses, PROCESSES | SLOW, LARGE_WINDOW)
{
    writer_spawns(PAUSED);
}

CASE_WITH(writer_spawns_while_the_reader_is_stopped, PROCESSES, LARGE_WINDOW)
{
    writer_spawns(STOPPED);
}

static bool is_refused(struct end *end)
{
    while (send_once(end, 64 * KIB, MSG_DONTWAIT) > 0)
        continue;
    EQUAL(errno, EAGAIN);
    return MUST(poll(&(struct pollfd){end->fd, POLLOUT, 0}, 1, QUIET_MS)) == 0;
}

STEP(write_into_a_replay)
{
    set_send_buffer(end, MODEST_BUFFER);
    AWAIT(is_refused(end) && has_gone_back(end));
    settle(end);
}

CASE_WITH(writer_closes_and_exits_during_a_replay, PROCESSES, LARGE_WINDOW " " DEFAULT_STALL)
{
    const struct cast c = warm_cast();

    tell(c.near, write_into_a_replay, 0);
    tell(c.near, close_copy, 0);
    leave(c.near);
    tell(c.far, get_eof, 0);
}

CASE_WITH(writer_execs_during_a_replay, PROCESSES | SLOW, LARGE_WINDOW " " DEFAULT_STALL)
{
    const struct cast c = warm_cast();

    tell(c.near, write_into_a_replay, 0);
    tell(c.near, drop_preload, 0);
    tell(c.near, exec_self, 0);
    write_on(c.near, c.far);
}
