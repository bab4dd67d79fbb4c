/* One socket in an epoll set: triggers, masks and registration. */
#include "tests/conformance/conformance.h"

CASE(level_triggered, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN | EPOLLPRI);

    CHECK(is_quiet(set));
    put(p.far, 2);
    EQUAL(next_events(set, p.near), EPOLLIN);
    EQUAL(events_within(set, p.near->fd, 0), EPOLLIN);
    get(p.near, 1);
    EQUAL(next_events(set, p.near), EPOLLIN);
    get(p.near, 1);
    CHECK(is_quiet(set));
}

CASE(level_triggered_room, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLOUT);

    EQUAL(next_events(set, p.near), EPOLLOUT);
    EQUAL(next_events(set, p.near), EPOLLOUT);
    fill(p.near);
    CHECK(is_quiet(set));
    get_unread(p.far);
    EQUAL(next_events(set, p.near), EPOLLOUT);
}

CASE(edge_for_each_arrival, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN | EPOLLET);

    for (int i = 0; i < 3; i++) {
        put(p.far, 1);
        EQUAL(next_events(set, p.near), EPOLLIN);
        CHECK(is_quiet(set));
    }
    get(p.near, 1);
    CHECK(is_quiet(set));
    MUST(control(set, EPOLL_CTL_MOD, p.near->fd, EPOLLIN | EPOLLET));
    EQUAL(next_events(set, p.near), EPOLLIN);
    deliver(p.far, 1);
    get_unread(p.near);
    CHECK(is_quiet(set));
}

CASE(edge_for_room, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN | EPOLLOUT | EPOLLET);

    EQUAL(next_events(set, p.near), EPOLLOUT);
    put(p.near, 10);
    get(p.far, 10);
    CHECK(is_quiet(set));
    put(p.far, 1);
    EQUAL(next_events(set, p.near), EPOLLIN | EPOLLOUT);
    get(p.near, 1);
    fill(p.near);
    CHECK(is_quiet(set));
    get_unread(p.far);
    EQUAL(next_events(set, p.near), EPOLLOUT);
}

CASE(edge_for_room_after_a_poll_found_none, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLOUT | EPOLLET);

    AWAIT(is_quiet(set));
    while (events_now(p.near) & POLLOUT)
        send_once(p.near, 4 * KIB, MSG_DONTWAIT);
    fill(p.near);
    get_unread(p.far);
    EQUAL(next_events(set, p.near), EPOLLOUT);
}

CASE(edge_for_each_ending, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN | EPOLLRDHUP | EPOLLET);

    put(p.far, 1);
    EQUAL(next_events(set, p.near), EPOLLIN);
    shut(p.far, SHUT_WR);
    EQUAL(next_events(set, p.near), EPOLLIN | EPOLLRDHUP);
    CHECK(is_quiet(set));
    shut(p.near, SHUT_WR);
    EQUAL(next_events(set, p.near), EPOLLIN | EPOLLRDHUP | EPOLLHUP);
    get_eof(p.near);
}

CASE(edge_triggered_stream, THREADS)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN | EPOLLOUT | EPOLLET);
    struct call *writer = start_call(write_once, p.far, 3 * MIB);
    struct call *reader = start_call(read_all, p.far, 3 * MIB);
    ssize_t to_read = 3 * MIB;
    ssize_t to_write = 3 * MIB;

    while (to_read > 0 || to_write > 0) {
        const uint32_t events = next_events(set, p.near);
        ssize_t moved;

        while (events & EPOLLIN && (moved = recv_once(p.near, 9000, MSG_DONTWAIT)) > 0)
            to_read -= moved;
        while (events & EPOLLOUT &&
               (moved = send_once(p.near, min_size(to_write, 70000), MSG_DONTWAIT)) > 0)
            to_write -= moved;
    }
    EQUAL(join_call(writer), 3 * MIB);
    join_call(reader);
}

CASE(one_shot, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN | EPOLLONESHOT);

    put(p.far, 1);
    EQUAL(next_events(set, p.near), EPOLLIN);
    deliver(p.far, 1);
    CHECK(is_quiet(set));
    FAILS(control(set, EPOLL_CTL_ADD, p.near->fd, EPOLLIN), EEXIST);
    MUST(control(set, EPOLL_CTL_MOD, p.near->fd, EPOLLIN | EPOLLOUT | EPOLLONESHOT));
    EQUAL(next_events(set, p.near), EPOLLIN | EPOLLOUT);
    set_linger(p.far, 0);
    close_end(p.far);
    await_event(p.near, POLLERR);
    CHECK(is_quiet(set));
    MUST(control(set, EPOLL_CTL_MOD, p.near->fd, EPOLLONESHOT));
    EQUAL(next_events(set, p.near), EPOLLERR | EPOLLHUP);
    CHECK(is_quiet(set));
}

CASE(one_shot_stays_spent_through_shift_and_hand_back, 0)
{
    const struct pair p = cold_pair();
    const int set = set_with(p.near->fd, EPOLLOUT | EPOLLONESHOT);

    EQUAL(next_events(set, p.near), EPOLLOUT);
    warm_up(p);
    CHECK(is_quiet(set));
    MUST(control(set, EPOLL_CTL_MOD, p.near->fd, EPOLLOUT | EPOLLONESHOT));
    EQUAL(next_events(set, p.near), EPOLLOUT);
    set_option(p.near->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    expect_hand_back(p.near, REASON_ESCAPE);
    exchange(p);
    CHECK(is_quiet(set));
}

CASE(rdhup_alone, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLRDHUP);

    deliver(p.far, 100);
    CHECK(is_quiet(set));
    close_end(p.far);
    EQUAL(next_events(set, p.near), EPOLLRDHUP);
    get_eof(p.near);
    EQUAL(next_events(set, p.near), EPOLLRDHUP);
}

CASE(registration_errors, 0)
{
    const struct pair p = warm_pair();
    const int set = MUST(epoll_create(1));
    const int fd = p.near->fd;
    struct epoll_event event;

    FAILS(control(set, EPOLL_CTL_MOD, fd, EPOLLIN), ENOENT);
    FAILS(control(set, EPOLL_CTL_DEL, fd, 0), ENOENT);
    FAILS(control(p.far->fd, EPOLL_CTL_ADD, fd, EPOLLIN), EINVAL);
    FAILS(control(UNUSED_FD, EPOLL_CTL_ADD, fd, EPOLLIN), EBADF);
    FAILS(control(set, 99, fd, EPOLLIN), EINVAL);
    FAILS(control(set, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLEXCLUSIVE | EPOLLONESHOT), EINVAL);
    MUST(control(set, EPOLL_CTL_ADD, fd, EPOLLOUT | EPOLLEXCLUSIVE));
    FAILS(control(set, EPOLL_CTL_ADD, fd, EPOLLIN), EEXIST);
    FAILS(control(set, EPOLL_CTL_MOD, fd, EPOLLIN), EINVAL);
    FAILS(syscall(SYS_epoll_pwait, set, &event, 0, 0, NULL, 8), EINVAL);
    EQUAL(next_events(set, p.near), EPOLLOUT);
    MUST(epoll_ctl(set, EPOLL_CTL_DEL, fd, NULL));
    CHECK(is_quiet(set));
}

CASE(modify_changes_mask_and_tag, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN);
    struct epoll_event event = {EPOLLOUT | EPOLLRDNORM, {.u64 = tag_of(0)}};

    deliver(p.far, 1);
    MUST(epoll_ctl(set, EPOLL_CTL_MOD, p.near->fd, &event));
    EQUAL(events_within(set, 0, -1), EPOLLOUT | EPOLLRDNORM);
    MUST(control(set, EPOLL_CTL_MOD, p.near->fd, 0));
    CHECK(is_quiet(set));
    MUST(control(set, EPOLL_CTL_DEL, p.near->fd, 0));
    MUST(control(set, EPOLL_CTL_ADD, p.near->fd, EPOLLIN | EPOLLET));
    EQUAL(next_events(set, p.near), EPOLLIN);
}

CASE(registered_before_connect, 0)
{
    const struct pair p = new_pair();
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    p.near->fd = new_socket(0);

    const int set = set_with(p.near->fd, EPOLLIN);

    connect_to(p.near->fd, &address);
    p.far->fd = MUST(accept(listener, NULL, NULL));
    warm_up(p);
    CHECK(is_quiet(set));
    put(p.far, 1);
    EQUAL(next_events(set, p.near), EPOLLIN);
}

/* Every event is true and none is missing, whatever stage the shift has reached. */
static void serve_through_the_shift(uint32_t trigger)
{
    const struct pair p = cold_pair();
    const int sets[] = {set_with(p.near->fd, EPOLLIN | trigger),
                        set_with(p.far->fd, EPOLLIN | trigger)};
    struct end *const ends[] = {p.near, p.far};
    const int64_t start = now_ms();

    for (int round = 0; !has_shifted(p.near) || !has_shifted(p.far) || round < 50; round++) {
        struct end *reader = ends[round % 2];

        put(other_end(reader), 64);
        while (unread(reader) > 0) {
            EQUAL(next_events(sets[round % 2], reader), EPOLLIN);
            CHECK(recv_once(reader, 64, MSG_DONTWAIT) > 0);
        }
        nap_ms(round / 100);
        CHECK(now_ms() - start < patience_ms());
    }
    warm_up(p);
}

CASE(level_triggered_through_the_shift, 0)
{
    serve_through_the_shift(0);
}

CASE(edge_triggered_through_the_shift, 0)
{
    serve_through_the_shift(EPOLLET);
}

CASE(registration_outlives_a_hand_back, 0)
{
    const struct pair p = warm_pair();
    const int level = set_with(p.near->fd, EPOLLIN);
    const int edge = set_with(p.near->fd, EPOLLIN | EPOLLET);
    const int room = set_with(p.near->fd, EPOLLOUT);

    deliver(p.far, 100);
    set_option(p.far->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    expect_hand_back(p.near, REASON_ESCAPE);
    EQUAL(next_events(level, p.near), EPOLLIN);
    EQUAL(next_events(edge, p.near), EPOLLIN);
    get_unread(p.near);
    CHECK(is_quiet(level));
    put(p.far, 1);
    EQUAL(next_events(level, p.near), EPOLLIN);
    EQUAL(next_events(edge, p.near), EPOLLIN);
    EQUAL(next_events(room, p.near), EPOLLOUT);
}

CASE(close_needs_no_delete, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN | EPOLLOUT);

    deliver(p.far, 1);
    EQUAL(next_events(set, p.near), EPOLLIN | EPOLLOUT);
    close_end(p.near);
    CHECK(is_quiet(set));

    const struct pair next = warm_pair();

    next.near->fd = MUST(dup2(next.near->fd, p.near->fd));
    CHECK(is_quiet(set));
    MUST(control(set, EPOLL_CTL_ADD, next.near->fd, EPOLLOUT));
    EQUAL(next_events(set, next.near), EPOLLOUT);
}

CASE(registration_follows_the_socket_not_the_number, 0)
{
    const struct pair p = warm_pair();
    const int first = p.near->fd;
    const int set = set_with(first, EPOLLIN);
    struct epoll_event events[4];

    p.near->fd = MUST(dup(first));
    MUST(close(first));
    put(p.far, 1);
    EQUAL(events_within(set, first, -1), EPOLLIN);
    MUST(control(set, EPOLL_CTL_ADD, p.near->fd, EPOLLIN));
    EQUAL(epoll_wait(set, events, 4, -1), 2);
    close_end(p.near);
    CHECK(is_quiet(set));
}
