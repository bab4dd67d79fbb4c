/*
 * What happens to a process while large calls are under way in both. On RDMA each way of calling
 * has its own mode of zero copy, in which one process holds a key to the other's memory.
 */
#include "tests/conformance/conformance.h"

#define ZERO_COPY "SHUNT_ZCOPY_THRESHOLD=65536 " NO_DEADLINE
#define CALL (512 * KIB)
#define TIMEOUT_MS 100

enum role {
    WRITER,
    READER,
    ROLES
};

static const struct mode {
    const char *name;
    bool blocks[ROLES];
} modes[] = {
    {"a writer that blocks", {true, true}},
    {"a reader that blocks", {false, true}},
    {"neither blocks", {false, false}},
    {0},
};

/* In memory that the case shares with its actors. */
static struct flow {
    const struct mode *mode;
    bool has_timeouts;
    _Atomic bool should_stop;
    struct party {
        _Atomic unsigned calls; /* that have returned */
        _Atomic int error;
        _Atomic bool has_ended;
    } parties[ROLES];
} * flow;

static ssize_t call_once(struct end *end, enum role role, char *buffer)
{
    const int flags = flow->mode->blocks[role] ? 0 : MSG_DONTWAIT;

    if (role == READER)
        return took(end, buffer, recv(end->fd, buffer, CALL, flags));
    next_bytes(end, buffer, CALL);
    return gave(end, send(end->fd, buffer, CALL, flags | MSG_NOSIGNAL));
}

static ssize_t keep_calling(struct end *end, size_t role)
{
    struct party *const party = &flow->parties[role];
    struct pollfd ready = {end->fd, role == WRITER ? POLLOUT : POLLIN, 0};
    char *const buffer = map_buffer(CALL);

    for (ssize_t count = 1; count != 0 && !party->error; party->calls++) {
        if (role == WRITER && flow->should_stop)
            break;
        count = call_once(end, role, buffer);
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            party->error = errno;
        else if (count < 0 && !flow->mode->blocks[role])
            poll(&ready, 1, flow->has_timeouts ? TIMEOUT_MS : -1);
    }
    party->has_ended = true;
    return 0;
}

STEP(start_calling)
{
    if (flow->has_timeouts)
        set_timeout(end, argument == WRITER ? SO_SNDTIMEO : SO_RCVTIMEO, TIMEOUT_MS);
    start_call(keep_calling, end, argument);
}

static bool is_in_mode(const struct end *end, enum role role)
{
    const struct record record = record_of(end);

    if (options.carrier != CARRIER_RDMA)
        return flow->parties[role].calls > 2;
    if (role == READER)
        return record.received[PATH_ZCOPY] >= CALL;
    if (flow->mode->blocks[READER])
        return record.sent[PATH_ZCOPY] >= CALL / 2;
    EQUAL(record.sent[PATH_ZCOPY], 0);
    return true;
}

/* Going back to TCP is a fair answer to whatever comes next. */
STEP(await_mode)
{
    AWAIT(is_in_mode(end, argument));
    settle(end);
}

static struct cast flowing_cast(const struct mode *mode, bool has_timeouts)
{
    flow = mmap(NULL, sizeof *flow, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(flow != MAP_FAILED);
    *flow = (struct flow){.mode = mode, .has_timeouts = has_timeouts};

    const struct cast c = warm_cast();

    tell(c.far, start_calling, READER);
    tell(c.near, start_calling, WRITER);
    tell(c.far, await_mode, READER);
    tell(c.near, await_mode, WRITER);
    return c;
}

static void await_calls(enum role role, unsigned count)
{
    const unsigned before = flow->parties[role].calls;

    AWAIT(flow->parties[role].calls >= before + count);
}

static int error_of(enum role role)
{
    AWAIT(flow->parties[role].has_ended);
    return flow->parties[role].error;
}

static void stop_writing(void)
{
    flow->should_stop = true;
    EQUAL(error_of(WRITER), 0);
}

static void expect_whole_stream(struct cast c)
{
    EQUAL(error_of(READER), 0);
    EQUAL(unread(end_of(c.far)), 0);
}

static void finish_flow(struct cast c)
{
    stop_writing();
    tell(c.near, shut, SHUT_WR);
    expect_whole_stream(c);
}

static bool writes_without_a_copy(struct pair p, const struct way *writer, char *buffer)
{
    const uint64_t before = record_of(p.near).sent[PATH_ZCOPY];
    struct call *call = start_call(wait_all, p.far, CALL);

    next_bytes(p.near, buffer, CALL);
    EQUAL(gave(p.near, writer->call(p.near->fd, buffer, CALL)), CALL);
    join_call(call);
    return record_of(p.near).sent[PATH_ZCOPY] - before >= CALL * 9 / 10;
}

static bool reads_without_a_copy(struct pair p, const struct way *reader, char *buffer)
{
    const uint64_t before = record_of(p.near).received[PATH_ZCOPY];
    struct call *call = start_call(write_once, p.far, CALL);

    for (ssize_t left = CALL, got; left > 0; left -= got)
        CHECK((got = took(p.near, buffer, reader->call(p.near->fd, buffer, CALL))) > 0);
    EQUAL(join_call(call), CALL);
    return record_of(p.near).received[PATH_ZCOPY] - before >= CALL * 9 / 10;
}

/* A reader that a busy machine keeps from its core gets copies, so one try may not do. */
CASE_WITH(vectors_go_by_zero_copy, THREADS | RDMA_ONLY, ZERO_COPY)
{
    const struct pair p = warm_pair();
    char *const buffer = map_buffer(CALL);

    EACH (writer, writers)
        if (!strcmp(writer->name, "writev") || !strcmp(writer->name, "sendmsg"))
            AWAIT(writes_without_a_copy(p, writer, buffer));
    EACH (reader, readers)
        if (!strcmp(reader->name, "readv") || !strcmp(reader->name, "recvmsg"))
            AWAIT(reads_without_a_copy(p, reader, buffer));
}

CASE_WITH(writes_return_while_the_reader_is_stopped, PROCESSES, ZERO_COPY)
{
    EACH (mode, modes) {
        const struct cast c = flowing_cast(mode, true);

        stop_actor(c.far);
        await_calls(WRITER, 3);
        stop_writing();
        continue_actor(c.far);
        finish_flow(c);
    }
}

CASE_WITH(reads_return_while_the_writer_is_stopped, PROCESSES, ZERO_COPY)
{
    EACH (mode, modes) {
        const struct cast c = flowing_cast(mode, true);

        stop_actor(c.near);
        await_calls(READER, 4);
        continue_actor(c.near);
        finish_flow(c);
    }
}

CASE_WITH(both_ends_fork, PROCESSES, ZERO_COPY)
{
    EACH (mode, modes) {
        const struct cast c = flowing_cast(mode, false);

        leave(forked(c.near));
        leave(forked(c.far));
        await_calls(WRITER, 2);
        finish_flow(c);
    }
}

CASE_WITH(writer_exits_after_its_last_write, PROCESSES, ZERO_COPY)
{
    EACH (mode, modes) {
        const struct cast c = flowing_cast(mode, false);

        stop_writing();
        leave(c.near);
        expect_whole_stream(c);
    }
}

/* Part of the write that was under way may arrive too. */
static bool has_all_that_was_sent(struct cast c)
{
    return end_of(c.far)->received >= end_of(c.near)->sent;
}

CASE_WITH(writer_exits_in_a_write, PROCESSES, ZERO_COPY)
{
    EACH (mode, modes) {
        const struct cast c = flowing_cast(mode, false);

        leave(c.near);
        EQUAL(error_of(READER), 0);
        CHECK(has_all_that_was_sent(c));
    }
}

CASE_WITH(writer_is_killed, PROCESSES, ZERO_COPY)
{
    EACH (mode, modes) {
        const struct cast c = flowing_cast(mode, false);

        kill_actor(c.near, SIGKILL);

        const int error = error_of(READER);

        CHECK(error == 0 ? has_all_that_was_sent(c)
                         : error == ECONNRESET && options.carrier == CARRIER_RDMA);
    }
}

static void expect_broken_pipe(void)
{
    const int error = error_of(WRITER);

    CHECK(error == ECONNRESET || error == EPIPE);
}

CASE_WITH(reader_exits_in_a_read, PROCESSES | SLOW, ZERO_COPY)
{
    EACH (mode, modes) {
        leave(flowing_cast(mode, false).far);
        expect_broken_pipe();
    }
}

CASE_WITH(reader_is_killed, PROCESSES, ZERO_COPY)
{
    EACH (mode, modes) {
        kill_actor(flowing_cast(mode, false).far, SIGKILL);
        expect_broken_pipe();
    }
}
