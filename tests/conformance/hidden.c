/* Programs that wait, register or read past libc's exported calls. */
#include "tests/conformance/conformance.h"

#define SHORT_NET "SHUNT_STALL_TIMEOUT_MS=1000"
#define ROUNDS 100

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a name */
#define HIDDEN(name) ((__typeof__(&name))libc_function(#name))

static void poll_past_libc(struct end *end, int unused)
{
    struct pollfd entry = {end->fd, POLLIN, 0};

    (void)unused;
    EQUAL(HIDDEN(poll)(&entry, 1, patience_ms()), 1);
}

/* Programs take the tag for a pointer, so one that is not theirs is fatal. */
static void wait_past_libc(struct end *end, int set)
{
    struct epoll_event events[4];

    EQUAL(HIDDEN(epoll_wait)(set, events, COUNT_OF(events), patience_ms()), 1);
    EQUAL(events[0].data.u64, tag_of(end->fd));
}

static void wait_in_libc(struct end *end, int set)
{
    EQUAL(events_within(set, end->fd, patience_ms()), EPOLLIN);
}

static void spin(struct end *end, int unused)
{
    (void)unused;
    AWAIT(queued(end, FIONREAD) == 1);
}

static int set_past_libc(const struct end *end, uint32_t events)
{
    struct epoll_event event = {events, {.u64 = tag_of(end->fd)}};
    const int set = MUST(epoll_create1(0));

    MUST(HIDDEN(epoll_ctl)(set, EPOLL_CTL_ADD, end->fd, &event));
    return set;
}

static void serve_request(struct pair p, void (*await)(struct end *, int), int set)
{
    put(p.near, 1);
    await(p.far, set);
    EQUAL(recv_once(p.far, 1, MSG_DONTWAIT), 1);
    put(p.far, 1);
    get(p.near, 1);
}

static void expect_no_shift(struct pair p, void (*await)(struct end *, int), int set)
{
    for (int i = 0; i < ROUNDS; i++) {
        serve_request(p, await, set);
        nap_ms(1);
    }
    expect_tcp(p.far, REASON_HIDDEN_IO);
}

CASE(poll_keeps_it_on_tcp, 0)
{
    expect_no_shift(cold_pair(), poll_past_libc, -1);
}

CASE(epoll_wait_keeps_it_on_tcp, 0)
{
    const struct pair p = cold_pair();

    expect_no_shift(p, wait_past_libc, set_with(p.far->fd, EPOLLIN));
}

CASE(epoll_ctl_keeps_it_on_tcp, 0)
{
    const struct pair p = cold_pair();

    expect_no_shift(p, wait_in_libc, set_past_libc(p.far, EPOLLIN));
}

CASE(an_early_poll_vouches_for_no_later_one, 0)
{
    const struct pair p = cold_pair();

    put(p.near, 1);
    await_event(p.far, POLLIN);
    EQUAL(recv_once(p.far, 1, MSG_DONTWAIT), 1);
    expect_no_shift(p, poll_past_libc, -1);
}

static void sleep_past_libc_and_collect(struct end *end, int set)
{
    struct pollfd entry = {set, POLLIN, 0};

    EQUAL(HIDDEN(poll)(&entry, 1, patience_ms()), 1);
    EQUAL(events_within(set, end->fd, 0), EPOLLIN);
}

CASE(a_poll_of_the_set_keeps_it_on_tcp, 0)
{
    const struct pair p = cold_pair();

    expect_no_shift(p, sleep_past_libc_and_collect, set_with(p.far->fd, EPOLLIN));
}

CASE(a_writer_with_no_seen_wait_stays_on_tcp, 0)
{
    const struct pair p = cold_pair();

    for (int i = 0; i < ROUNDS; i++) {
        EQUAL(send_once(p.near, FEW, MSG_DONTWAIT), FEW);
        get(p.far, FEW);
        nap_ms(1);
    }
    expect_tcp(p.near, REASON_HIDDEN_IO);
}

static void read_past_libc(struct end *end, size_t size)
{
    char bytes[FEW];

    EQUAL(took(end, bytes, HIDDEN(recv)(end->fd, bytes, size, MSG_WAITALL)), size);
}

CASE(one_read_keeps_it_on_tcp, 0)
{
    const struct pair p = cold_pair();

    put(p.near, FEW);
    read_past_libc(p.far, FEW);
    AWAIT((exchange(p), !on_link() || record_of(p.far).reason == REASON_HIDDEN_IO));
    put(p.near, FEW);
    read_past_libc(p.far, FEW);
    EQUAL(record_of(p.far).receiving_on, CARRIER_TCP);
    p.near->settled = p.far->settled = true;
}

STEP(send_past_libc)
{
    char bytes[FEW];

    next_bytes(end, bytes, FEW);
    EQUAL(gave(end, HIDDEN(write)(end->fd, bytes, FEW)), FEW);
}

static void write_past_libc(struct end *end)
{
    send_past_libc(end, 0);
    get(other_end(end), FEW);
}

CASE(one_write_keeps_it_on_tcp, 0)
{
    const struct pair p = cold_pair();

    write_past_libc(p.far);
    AWAIT((exchange(p), !on_link() || record_of(p.far).reason == REASON_HIDDEN_IO));
    write_past_libc(p.far);
    exchange(p);
    EQUAL(record_of(p.far).sending_on, CARRIER_TCP);
    p.near->settled = p.far->settled = true;
}

/* After a fork the library cannot tell whose bytes the kernel has counted. */
CASE(a_forked_holders_write_is_counted, PROCESSES)
{
    const struct cast c = cold_cast();
    struct actor *child = forked(c.near);

    tell(child, send_past_libc, 0);
    tell(c.far, get_unread, 0);
    leave(child);
    warm_up_cast(c);
    converse(c.near, c.far);
}

CASE(a_seen_set_is_evidence, 0)
{
    const struct pair p = cold_pair();
    const int set = set_with(p.far->fd, EPOLLIN);

    AWAIT((serve_request(p, wait_in_libc, set), has_shifted(p.far) && has_shifted(p.near)));
    warm_up(p);
}

CASE(an_earlier_wait_vouches_for_a_threads_new_set, 0)
{
    const struct pair p = cold_pair();

    await_event(p.near, POLLOUT);
    set_with(p.far->fd, EPOLLIN);
    AWAIT((serve_request(p, spin, -1), has_shifted(p.far) && has_shifted(p.near)));
    warm_up(p);
}

static void poll_for_request(struct pair p)
{
    for (int i = 0; i < 10; i++)
        FAILS(recv_once(p.far, 1, MSG_DONTWAIT), EAGAIN);
    serve_request(p, spin, -1);
}

CASE(polling_is_evidence, 0)
{
    const struct pair p = cold_pair();

    AWAIT((poll_for_request(p), has_shifted(p.far) && has_shifted(p.near)));
    warm_up(p);
}

static void write_one_way(struct pair p)
{
    put(p.near, FEW);
    get(p.far, FEW);
}

CASE(writing_shifts_alone_until_there_is_evidence, 0)
{
    const struct pair p = cold_pair();

    deliver(p.far, 10);
    EQUAL(recv_once(p.near, 10, MSG_DONTWAIT), 10);
    AWAIT((write_one_way(p), record_of(p.near).sending_on == options.carrier));
    put(p.far, FEW);
    poll_past_libc(p.near, -1);
    EQUAL(record_of(p.near).receiving_on, CARRIER_TCP);
    warm_up(p);
}

CASE(a_direction_that_no_seen_call_has_written_stays_on_tcp, 0)
{
    const struct pair p = cold_pair();

    AWAIT((write_one_way(p), record_of(p.near).sending_on == options.carrier));
    EQUAL(poll(&(struct pollfd){p.near->fd, POLLIN, 0}, 1, 1), 0);
    for (int i = 0; i < ROUNDS; i++)
        write_one_way(p);
    write_past_libc(p.far);
    write_one_way(p);
    EQUAL(record_of(p.near).sending_on, options.carrier);
    p.near->settled = p.far->settled = true;
}

/* The rest begin to hide once the connection has shifted. */

static void expect_net(struct pair p)
{
    exchange(p);
    expect_hand_back(p.far, REASON_HIDDEN_IO);
    expect_hand_back(p.near, REASON_HIDDEN_IO);
}

CASE_WITH(net_catches_a_poll, 0, SHORT_NET)
{
    const struct pair p = warm_pair();

    serve_request(p, poll_past_libc, -1);
    expect_net(p);
}

/* The replay can overtake the link's word that it is coming, and this poll sees it first. */
CASE_WITH(net_catches_a_poll_that_spins, 0, SHORT_NET)
{
    const struct pair p = warm_pair();
    const __auto_type hidden_poll = HIDDEN(poll);
    const int64_t deadline = now_ms() + patience_ms();

    put(p.near, FEW);
    while (hidden_poll(&(struct pollfd){p.far->fd, POLLIN, 0}, 1, 0) == 0)
        CHECK(now_ms() < deadline);
    EQUAL(recv_once(p.far, FEW, MSG_DONTWAIT), FEW);
    expect_net(p);
}

/* Returns whether the wait was woken, and has not just run out. */
static bool serve_by_the_tick(struct pair p)
{
    struct pollfd entry = {p.far->fd, POLLIN, 0};

    put(p.near, 1);

    const bool was_woken = HIDDEN(poll)(&entry, 1, 300) == 1;

    spin(p.far, -1);
    EQUAL(recv_once(p.far, 1, MSG_DONTWAIT), 1);
    put(p.far, 1);
    get(p.near, 1);
    return was_woken;
}

CASE_WITH(net_catches_a_poll_that_times_out, SLOW, SHORT_NET)
{
    const struct pair p = warm_pair();

    set_blocking(p.far, false);
    AWAIT(serve_by_the_tick(p));
    expect_net(p);
}

CASE_WITH(net_spares_an_idle_link_and_then_catches_a_read, 0, SHORT_NET)
{
    const struct pair p = warm_pair();

    nap_ms(1500);
    expect_link(p.far);
    put(p.near, FEW);
    read_past_libc(p.far, FEW);
    expect_net(p);
}

CASE_WITH(net_catches_a_wait_on_a_new_set, SLOW, SHORT_NET)
{
    const struct pair p = warm_pair();

    wait_past_libc(p.far, set_with(p.far->fd, EPOLLOUT));
    expect_net(p);
}

CASE_WITH(net_catches_a_registration, SLOW, SHORT_NET)
{
    const struct pair p = warm_pair();

    serve_request(p, wait_in_libc, set_past_libc(p.far, EPOLLIN | EPOLLET));
    expect_net(p);
}

CASE_WITH(net_catches_a_wait_for_room, 0, SHORT_NET)
{
    const struct pair p = warm_pair();
    const int set = set_past_libc(p.far, EPOLLOUT | EPOLLET);

    wait_past_libc(p.far, set);
    while (send_once(p.far, 64 * KIB, MSG_DONTWAIT) > 0)
        continue;
    EQUAL(errno, EAGAIN);
    get_unread(p.near);
    wait_past_libc(p.far, set);
    exchange(p);
    /* A slow machine may take the whole time-out to drain the window. */
    AWAIT(has_gone_back(p.far));
    expect_hand_back(p.far,
                     record_of(p.far).reason == REASON_STALL ? REASON_STALL : REASON_HIDDEN_IO);
}

CASE_WITH(net_catches_a_wait_for_a_closed_writers_bytes, SLOW, SHORT_NET)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.far->fd, EPOLLIN);
    struct epoll_event event;

    CHECK(is_quiet(set));
    put(p.near, FEW);
    settle(p.far);
    close_end(p.near);
    /* A set that is waited on both ways also shows the library's own tag. */
    AWAIT(HIDDEN(epoll_wait)(set, &event, 1, patience_ms()) == 1 &&
          event.data.u64 == tag_of(p.far->fd));
    get_eof(p.far);
}

CASE_WITH(net_spares_a_late_read_and_a_set_that_is_only_looked_at, SLOW, SHORT_NET)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.far->fd, EPOLLRDHUP);

    set_blocking(p.far, false);
    EQUAL(events_within(set, p.far->fd, 0), 0);
    for (int i = 0; i < 2; i++) {
        put(p.near, 1);
        nap_ms(150);
        get(p.far, 1);
        nap_ms(1100);
    }
    exchange(p);
}

/* As a plug-in does that finds libc by its handle. */
CASE_WITH(poll_read_and_write_after_the_shift, 0, DEFAULT_STALL)
{
    const struct pair p = warm_pair();

    put(p.near, FEW);
    EQUAL(HIDDEN(poll)(&(struct pollfd){p.far->fd, POLLIN, 0}, 1, 3000), 1);
    read_past_libc(p.far, FEW);
    write_past_libc(p.far);
    expect_net(p);
}

/* Writes that follow closely on others are checked only when their run is seen to end. */
static void end_run(struct end *end)
{
    EQUAL(poll(&(struct pollfd){end->fd, POLLIN, 0}, 1, QUIET_MS), 0);
}

static struct pair pair_at_rest(void)
{
    const struct pair p = warm_pair();

    end_run(p.near);
    return p;
}

CASE(write_between_two_seen_ones_keeps_its_place, 0)
{
    const struct pair p = pair_at_rest();

    put(p.near, 5000);
    send_past_libc(p.near, 0);
    put(p.near, 7000);
    get_unread(p.far);
    expect_net(p);
}

static void write_after_a_run(void (*rest)(struct end *end))
{
    const struct pair p = warm_pair();

    for (int i = 0; i < ROUNDS; i++)
        put(p.near, FEW);
    rest(p.near);
    become_idle(p.near, 0);
    send_past_libc(p.near, 0);
    get_unread(p.far);
    expect_net(p);
}

CASE(write_after_a_run_of_seen_ones_keeps_its_place, 0)
{
    write_after_a_run(end_run);
}

/* For longer than the service thread ever leaves a busy channel unsampled. */
static void sleep_unseen(struct end *end)
{
    (void)end;
    nap_ms(1500);
}

CASE(write_after_a_run_and_an_unseen_sleep_keeps_its_place, 0)
{
    write_after_a_run(sleep_unseen);
}

CASE(write_wakes_a_blocked_reader, THREADS)
{
    const struct pair p = pair_at_rest();
    struct call *reader = blocked_call(read_all, p.far, FEW);

    send_past_libc(p.near, 0);
    EQUAL(join_call(reader), FEW);
    expect_net(p);
}

CASE(write_before_the_end_keeps_its_place, 0)
{
    for (int closes = 0; closes < 2; closes++) {
        const struct pair p = pair_at_rest();

        put(p.near, 5000);
        settle(p.near);
        settle(p.far);
        send_past_libc(p.near, 0);
        MUST(closes ? close(p.near->fd) : shutdown(p.near->fd, SHUT_WR));
        get_eof(p.far);
    }
}

STEP(read_to_the_end_past_libc)
{
    char byte;

    while (unread(end) > 0)
        read_past_libc(end, min_size(unread(end), FEW));
    EQUAL(HIDDEN(read)(end->fd, &byte, 1), 0);
}

CASE_WITH(read_after_the_writer_has_closed, 0, DEFAULT_STALL)
{
    const struct pair p = warm_pair();

    put(p.near, 30000);
    close_end(p.near);
    read_to_the_end_past_libc(p.far, 0);
}

CASE(read_after_the_writer_has_exited, PROCESSES)
{
    const struct cast c = warm_cast();

    tell(c.near, put, 30000);
    tell(c.near, settle, 0);
    tell(c.far, settle, 0);
    leave(c.near);
    tell(c.far, read_to_the_end_past_libc, 0);
}

/* One wake-up serves all of a peer's connections, and the kernel gives it only once. */
CASE_WITH(a_stolen_wake_up_holds_up_no_other_connection, SHM_ONLY, DEFAULT_STALL)
{
    const struct pair robbed = warm_pair();
    const struct pair other = warm_pair();
    const int set = set_with(robbed.near->fd, EPOLLIN);
    struct epoll_event event;

    MUST(control(set, EPOLL_CTL_ADD, other.near->fd, EPOLLIN));
    CHECK(is_quiet(set));
    put(robbed.far, 1);
    MUST(HIDDEN(epoll_wait)(set, &event, 1, QUIET_MS));
    EQUAL(next_events(set, robbed.near), EPOLLIN);
    get(robbed.near, 1);
    CHECK(is_quiet(set));
    put(other.far, 1);
    EQUAL(next_events(set, other.near), EPOLLIN);
    CHECK(!on_link() || !has_gone_back(other.near));
}

/* As a library behind Shunt would, or a BPF hook. Old headers lack IPPROTO_MPTCP. */
static int as_mptcp(int fd)
{
    const int multipath = MUST(HIDDEN(socket)(options.address.any.sa_family, SOCK_STREAM, 262));

    MUST(HIDDEN(dup2)(multipath, fd));
    MUST(HIDDEN(close)(multipath));
    return fd;
}

CASE(mptcp_behind_the_library_stays_on_tcp, SHUNT_ONLY | SHM_ONLY)
{
    const struct pair p = new_pair();
    union endpoint address = options.address;
    socklen_t length = sizeof address;
    const int listener = as_mptcp(new_socket(0));

    MUST(bind(listener, &address.any, length));
    MUST(getsockname(listener, &address.any, &length));
    MUST(listen(listener, 1));
    p.near->fd = as_mptcp(new_socket(0));
    connect_to(p.near->fd, &address);
    p.far->fd = MUST(accept(listener, NULL, NULL));
    while (record_of(p.near).reason != REASON_ESCAPE || record_of(p.far).reason != REASON_ESCAPE)
        exchange(p);
    expect_tcp(p.near, REASON_ESCAPE);
}
