/* Connections that cross a fork. */
#include "tests/conformance/conformance.h"

/* The stream goes on between these two, ends cleanly, and left its link because of the fork. */
static void carry_on(struct actor *holder, struct actor *peer)
{
    converse(holder, peer);
    tell(peer, expect_hand_back, REASON_FORK);
    tell(holder, put, 1000);
    leave(holder);
    tell(peer, get_eof, 0);
}

CASE(child_serves_a_new_connection, PROCESSES)
{
    const struct cast c = cold_cast();
    const struct cast served = {forked(c.near), c.far};

    tell(c.near, close_copy, 0);
    warm_up_cast(served);
    converse(served.near, c.far);
    tell(served.near, put, 1000);
    tell(served.near, settle, 0);
    allow_replay(end_of(served.near));
    leave(served.near);
    tell(c.far, get_eof, 0);
}

CASE(child_serves_and_parent_closes, PROCESSES)
{
    const struct cast c = loaded_cast();
    struct actor *child = forked(c.near);

    tell(c.near, close_copy, 0);
    carry_on(child, c.far);
}

CASE(child_serves_and_parent_exits, PROCESSES)
{
    const struct cast c = loaded_cast();
    struct actor *child = forked(c.near);

    leave(c.near);
    carry_on(child, c.far);
}

CASE(grandchild_serves, PROCESSES)
{
    const struct cast c = loaded_cast();
    struct actor *child = forked(c.near);
    struct actor *grandchild = forked(child);

    leave(child);
    converse(grandchild, c.far);
    leave(c.near);
    carry_on(grandchild, c.far);
}

STEP(exit_at_once)
{
    _exit(0);
}

CASE(children_that_only_hold_leave_the_link_alone, PROCESSES)
{
    const struct cast c = loaded_cast();
    struct actor *holder = forked(c.near);

    leave(forked(c.near));
    leave_by(forked(c.near), exit_at_once);
    kill_actor(forked(c.near), SIGKILL);
    converse(c.near, c.far);
    tell(holder, close_copy, 0);
    converse(c.near, c.far);
}

STEP(expect_nothing_to_read)
{
    nap_ms(QUIET_MS);
    EQUAL(events_now(end), POLLOUT);
}

CASE(eof_waits_for_the_last_holder, PROCESSES)
{
    const struct cast c = warm_cast();
    struct actor *child = forked(c.near);

    tell(c.near, put, 5000);
    tell(c.near, close_end, 0);
    tell(c.far, get_unread, 0);
    tell(c.far, expect_nothing_to_read, 0);
    leave(child);
    tell(c.far, get_eof, 0);
    tell(c.far, expect_hand_back, REASON_FORK);
}

CASE(parent_and_child_take_turns, PROCESSES)
{
    const struct cast c = loaded_cast();
    struct actor *child = forked(c.near);

    for (int round = 0; round < 3; round++) {
        tell(c.near, get, 100);
        tell(child, get, 200);
        tell(c.near, put, 300);
        tell(child, put, 400);
    }
    leave(child);
    carry_on(c.near, c.far);
}

CASE(parent_writes_while_child_reads, PROCESSES)
{
    const struct cast c = loaded_cast();
    struct actor *child = forked(c.near);
    const size_t waiting = unread(end_of(c.near));

    begin(c.near, put, 2 * MIB);
    begin(child, get, waiting + 2 * MIB);
    tell(c.far, get, 100 * KIB);
    tell(c.far, put, 2 * MIB);
    finish(child);
    tell(c.far, get, 1948 * KIB);
    finish(c.near);
    leave(child);
    carry_on(c.near, c.far);
}

CASE(child_writes_while_parent_is_blocked_reading, PROCESSES)
{
    const struct cast c = warm_cast();
    struct actor *child = forked(c.near);

    begin(c.near, get, 10);
    await_asleep(c.near);
    tell(child, put, 1000);
    tell(c.far, get_unread, 0);
    tell(c.far, put, 10);
    finish(c.near);
    leave(child);
    carry_on(c.near, c.far);
}

CASE(both_ends_fork_at_once, PROCESSES)
{
    const struct cast c = loaded_cast();
    const struct cast children = {forked(c.near), forked(c.far)};

    begin(children.near, get_unread, 0);
    tell(children.far, get_unread, 0);
    finish(children.near);
    converse(children.near, children.far);
    leave(children.near);
    carry_on(c.near, c.far);
}

CASE(child_takes_over_full_windows, PROCESSES)
{
    const struct cast c = warm_cast();

    tell(c.near, fill, 0);
    tell(c.far, put, 30000);

    struct actor *child = forked(c.near);

    tell(c.near, close_copy, 0);
    tell(child, get_unread, 0);
    tell(c.far, get_unread, 0);
    carry_on(child, c.far);
}

CASE(child_reads_after_the_writer_has_exited, PROCESSES)
{
    const struct cast c = warm_cast();

    tell(c.far, put, 30000);
    tell(c.far, settle, 0);
    allow_replay(end_of(c.far));
    leave(c.far);
    tell(c.near, get, 100);
    tell(c.near, settle, 0);

    struct actor *child = forked(c.near);

    tell(child, get, 100);
    tell(c.near, get, 100);
    leave(c.near);
    tell(child, get_eof, 0);
}

/* Bytes that nobody has read reset the connection when its last holder goes, and no sooner. */
STEP(expect_reset)
{
    await_event(end, POLLERR);
    FAILS(read_once(end, 1), ECONNRESET);
}

CASE(last_holder_leaves_bytes_unread, PROCESSES)
{
    const struct cast c = loaded_cast();
    struct actor *child = forked(c.near);

    tell(c.far, get_unread, 0);
    leave(c.near);
    tell(c.far, expect_nothing_to_read, 0);
    tell(c.far, expect_hand_back, REASON_FORK);
    leave(child);
    tell(c.far, expect_reset, 0);
}

CASE(child_shuts_down_for_both, PROCESSES)
{
    const struct cast c = loaded_cast();

    tell(forked(c.near), shut, SHUT_WR);
    tell(c.far, get_eof, 0);
    tell(c.near, get_unread, 0);
    tell(c.far, expect_hand_back, REASON_FORK);
}

CASE(child_polls, PROCESSES)
{
    const struct cast c = loaded_cast();
    struct actor *child = forked(c.near);

    tell(child, await_event, POLLIN);
    tell(child, await_unread, 0);
    leave(c.near);
    carry_on(child, c.far);
}

static int inherited_set;

STEP(make_set)
{
    inherited_set = set_with(end->fd, EPOLLIN);
    EQUAL(next_events(inherited_set, end), EPOLLIN);
}

STEP(wait_in_inherited_set)
{
    EQUAL(next_events(inherited_set, end), EPOLLIN);
}

CASE(child_waits_in_an_inherited_set, PROCESSES)
{
    const struct cast c = loaded_cast();

    tell(c.near, make_set, 0);

    struct actor *child = forked(c.near);

    tell(child, wait_in_inherited_set, 0);
    leave(c.near);
    carry_on(child, c.far);
}

STEP(change_inherited_set)
{
    MUST(control(inherited_set, EPOLL_CTL_MOD, end->fd, EPOLLIN));
}

CASE(child_changes_an_inherited_set, PROCESSES)
{
    const struct cast c = loaded_cast();

    tell(c.near, make_set, 0);

    struct actor *child = forked(c.near);

    leave(c.near);
    tell(child, change_inherited_set, 0);
    tell(child, wait_in_inherited_set, 0);
    carry_on(child, c.far);
}

STEP(spend_one_shot)
{
    inherited_set = set_with(end->fd, EPOLLIN | EPOLLONESHOT);
    EQUAL(next_events(inherited_set, end), EPOLLIN);
}

STEP(expect_quiet_set)
{
    CHECK(is_quiet(inherited_set));
}

CASE(one_shot_stays_spent_in_a_child, PROCESSES)
{
    const struct cast c = loaded_cast();

    tell(c.near, spend_one_shot, 0);

    struct actor *child = forked(c.near);

    tell(child, expect_quiet_set, 0);
    tell(child, change_inherited_set, 0);
    tell(child, wait_in_inherited_set, 0);
    leave(c.near);
    carry_on(child, c.far);
}

STEP(expect_no_linger)
{
    struct linger linger = {1, 1};
    socklen_t length = sizeof linger;

    MUST(getsockopt(end->fd, SOL_SOCKET, SO_LINGER, &linger, &length));
    EQUAL(linger.l_onoff, 0);
}

CASE(child_sees_the_programs_own_linger, PROCESSES)
{
    const struct cast c = loaded_cast();
    struct actor *child = forked(c.near);

    tell(child, expect_no_linger, 0);
    leave(c.near);
    carry_on(child, c.far);
}

STEP(stop_blocking)
{
    set_blocking(end, false);
}

STEP(expect_eagain)
{
    FAILS(read_once(end, 1), EAGAIN);
}

CASE(file_flags_are_shared_with_a_child, PROCESSES)
{
    const struct cast c = warm_cast();

    tell(forked(c.near), stop_blocking, 0);
    tell(c.near, expect_eagain, 0);
    converse(c.near, c.far);
}

STEP(daemonize)
{
    MUST(daemon(1, 1));
    this_actor()->pid = getpid();
}

CASE(daemon_in_mid_stream, PROCESSES)
{
    const struct cast c = loaded_cast();

    tell(c.near, daemonize, 0);
    carry_on(c.near, c.far);
}

STEP(fork_without_handlers)
{
    if (MUST(_Fork()) == 0)
        act(actor_at(argument));
}

CASE(fork_that_runs_no_handlers, PROCESSES | LIMITS)
{
    const struct cast c = loaded_cast();
    struct actor *child = offspring(c.near, fork_without_handlers);

    finish(c.near);
    tell(c.near, close_copy, 0);
    converse(child, c.far);
    tell(c.far, expect_hand_back, REASON_FORK);
    leave_by(child, exit_at_once);
    tell(c.far, get_eof, 0);
}

CASE(children_make_links_of_their_own, PROCESSES)
{
    const struct cast parents = loaded_cast();
    const struct cast children = {forked(parents.near), forked(parents.far)};

    connect_cast(children);
    warm_up_cast(children);
    converse(parents.near, parents.far);
    tell(parents.near, settle, 0);
    tell(parents.far, settle, 0);
    kill_actor(parents.near, SIGKILL);
    leave(parents.far);
    converse(children.near, children.far);
}

static ssize_t stream_out(struct end *end, size_t size)
{
    for (size_t done = 0; done < size; done += 64 * KIB)
        put(end, 64 * KIB);
    return 0;
}

/* The child inherits whatever locks the other threads hold, and must not need them. */
CASE(fork_while_other_threads_transfer, PROCESSES)
{
    const struct pair p = warm_pair();
    struct call *writer = start_call(stream_out, p.near, 8 * MIB);
    struct call *reader = start_call(read_all, p.far, 8 * MIB);

    for (int i = 0; i < 10; i++) {
        const pid_t child = MUST(fork());
        int status;

        if (child == 0)
            _exit(close(p.near->fd) || close(new_socket(0)));
        MUST(waitpid(child, &status, 0));
        EQUAL(status, 0);
    }
    join_call(writer);
    join_call(reader);
}
