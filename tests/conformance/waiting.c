/* What poll, select and epoll have in common, and what the first two have of their own. */
#include "tests/conformance/conformance.h"

#include <sys/select.h>

CASE(every_waiter_sees_the_present, 0)
{
    const struct pair p = warm_pair();

    EACH (waiter, waiters) {
        EQUAL(waiter->call(p.near->fd, POLLIN, 0, NULL), 0);
        EQUAL(waiter->call(p.near->fd, POLLOUT, 0, NULL), 1);
        deliver(p.far, 1);
        EQUAL(waiter->call(p.near->fd, POLLIN, 0, NULL), 1);
        EQUAL(waiter->call(p.near->fd, POLLIN, -1, NULL), 1);
        get(p.near, 1);
    }
}

CASE(every_waiter_finds_bytes_by_asking_again, 0)
{
    const struct pair p = warm_pair();

    EACH (waiter, waiters) {
        put(p.far, 1);
        AWAIT(waiter->call(p.near->fd, POLLIN, 0, NULL) == 1);
        get(p.near, 1);
    }
}

CASE(every_waiter_times_out, 0)
{
    const struct pair p = warm_pair();

    EACH (waiter, waiters) {
        const int64_t start = now_ms();

        EQUAL(waiter->call(p.near->fd, POLLIN, 20, NULL), 0);
        CHECK(now_ms() - start >= 20);
    }
}

CASE(every_waiter_wakes_for_bytes, THREADS)
{
    const struct pair p = warm_pair();

    EACH (waiter, waiters) {
        struct call *call = blocked_call(await_input_by, p.near, waiter - waiters);

        put(p.far, 1);
        EQUAL(join_call(call), 1);
        EQUAL(recv_once(p.near, 1, MSG_DONTWAIT), 1);
    }
}

struct crowd {
    struct call *calls[16];
    size_t count;
};

static struct crowd block_every_waiter(call_body *body, struct end *end)
{
    struct crowd crowd = {0};

    EACH (waiter, waiters)
        crowd.calls[crowd.count++] = blocked_call(body, end, waiter - waiters);
    return crowd;
}

static void expect_all_woken(const struct crowd *crowd)
{
    EACH (waiter, waiters)
        EQUAL(join_call(crowd->calls[waiter - waiters]), 1);
}

CASE(all_waiters_wake_for_room, THREADS)
{
    const struct pair p = warm_pair();

    fill(p.near);

    const struct crowd crowd = block_every_waiter(await_room_by, p.near);

    get_unread(p.far);
    expect_all_woken(&crowd);
}

CASE(all_waiters_wake_for_a_shutdown, THREADS)
{
    const struct pair p = warm_pair();
    const struct crowd crowd = block_every_waiter(await_input_by, p.near);

    shut(p.far, SHUT_WR);
    expect_all_woken(&crowd);
}

CASE(all_waiters_wake_for_a_close, THREADS)
{
    const struct pair p = warm_pair();
    const struct crowd crowd = block_every_waiter(await_input_by, p.near);

    close_end(p.far);
    expect_all_woken(&crowd);
}

CASE(all_waiters_wake_for_their_own_shutdown, THREADS)
{
    const struct pair p = warm_pair();
    const struct crowd crowd = block_every_waiter(await_input_by, p.near);

    shut(p.near, SHUT_RD);
    expect_all_woken(&crowd);
}

CASE(all_waiters_wake_after_a_hand_back, THREADS)
{
    const struct pair p = warm_pair();
    const struct crowd crowd = block_every_waiter(await_input_by, p.near);

    set_option(p.far->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    expect_hand_back(p.near, REASON_ESCAPE);
    put(p.far, 1);
    expect_all_woken(&crowd);
}

/* They fall asleep in the kernel, and the other direction brings the link up meanwhile. */
CASE(sleepers_from_before_the_link_wake, THREADS)
{
    const struct pair p = cold_pair();
    const struct crowd crowd = block_every_waiter(await_input_by, p.near);

    AWAIT((put(p.near, 1000), get_unread(p.far), record_of(p.near).sending_on == options.carrier));
    put(p.far, 1);
    expect_all_woken(&crowd);
    warm_up(p);
}

CASE(poll_takes_a_mixed_array, 0)
{
    const struct pair p = warm_pair();
    const struct pair cold = cold_pair();
    int pipe_fds[2];

    MUST(pipe(pipe_fds));
    EQUAL(write(pipe_fds[1], "x", 1), 1);
    deliver(p.far, 1);

    struct pollfd fds[] = {
        {p.near->fd, POLLIN | POLLPRI, -1},
        {-1, POLLIN, -1},
        {p.near->fd, POLLRDNORM | POLLWRNORM, -1},
        {pipe_fds[0], POLLIN, -1},
        {UNUSED_FD, POLLIN, -1},
        {p.far->fd, POLLIN, -1},
        {p.near->fd, 0, -1},
        {cold.near->fd, POLLIN | POLLOUT, -1},
    };
    static const short wanted[] = {
        POLLIN, 0, POLLRDNORM | POLLWRNORM, POLLIN, POLLNVAL, 0, 0, POLLOUT,
    };

    EQUAL(poll(fds, COUNT_OF(fds), -1), 5);
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        EQUAL(fds[i].revents, wanted[i]);
    EQUAL(fds[0].events, POLLIN | POLLPRI);
    EQUAL(fds[0].fd, p.near->fd);
    expect_tcp(cold.near, REASON_SHORT);
}

CASE(poll_takes_a_long_array, 0)
{
    const struct pair p = warm_pair();
    static struct pollfd fds[1000];

    for (size_t i = 0; i < COUNT_OF(fds); i++)
        fds[i] = (struct pollfd){i % 2 ? p.near->fd : p.far->fd, POLLIN, 0};
    EQUAL(poll(fds, COUNT_OF(fds), 1), 0);
    deliver(p.far, 1);
    EQUAL(poll(fds, COUNT_OF(fds), -1), COUNT_OF(fds) / 2);
}

static ssize_t poll_with_pipe(struct end *end, size_t pipe_fd)
{
    struct pollfd fds[] = {{end->fd, POLLIN, 0}, {(int)pipe_fd, POLLIN, 0}};

    EQUAL(poll(fds, 2, -1), 1);
    return fds[1].revents;
}

CASE(poll_wakes_for_a_kernel_descriptor, THREADS)
{
    const struct pair p = warm_pair();
    int pipe_fds[2];

    MUST(pipe(pipe_fds));

    struct call *call = blocked_call(poll_with_pipe, p.near, pipe_fds[0]);

    EQUAL(write(pipe_fds[1], "x", 1), 1);
    EQUAL(join_call(call), POLLIN);
}

CASE(poll_reports_a_reset_unasked, 0)
{
    const struct pair p = warm_pair();
    struct pollfd watched = {p.near->fd, 0, 0};

    set_linger(p.far, 0);
    close_end(p.far);
    EQUAL(poll(&watched, 1, -1), 1);
    EQUAL(watched.revents, POLLERR | POLLHUP);
}

CASE(select_counts_bits_and_clears_the_rest, 0)
{
    const struct pair p = warm_pair();
    fd_set sets[3];

    deliver(p.far, 1);
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        FD_ZERO(&sets[i]);
        FD_SET(p.near->fd, &sets[i]);
        FD_SET(p.far->fd, &sets[i]);
    }
    EQUAL(select(FD_SETSIZE, &sets[0], &sets[1], &sets[2], NULL), 3);
    CHECK(FD_ISSET(p.near->fd, &sets[0]) && !FD_ISSET(p.far->fd, &sets[0]));
    CHECK(FD_ISSET(p.near->fd, &sets[1]) && FD_ISSET(p.far->fd, &sets[1]));
    CHECK(!FD_ISSET(p.near->fd, &sets[2]) && !FD_ISSET(p.far->fd, &sets[2]));

    /* Descriptors from the first argument up do not count. */
    EQUAL(select(p.near->fd, &sets[0], NULL, NULL, &(struct timeval){0, 0}), 0);
    FD_SET(p.near->fd, &sets[0]);
    FD_SET(60, &sets[0]);
    FAILS(select(61, &sets[0], NULL, NULL, NULL), EBADF);
}

CASE(select_up_to_the_limit_sees_a_high_descriptor, 0)
{
    const struct rlimit limit = {(rlim_t)2 * FD_SETSIZE, (rlim_t)2 * FD_SETSIZE};
    fd_set large[2] = {0};
    int ends[2];

    MUST(setrlimit(RLIMIT_NOFILE, &limit));
    warm_pair();
    MUST(pipe(ends));
    MUST(dup2(ends[1], FD_SETSIZE + 100));
    FD_SET(100, &large[1]);
    EQUAL(select(getdtablesize(), NULL, large, NULL, &(struct timeval){0, 0}), 1);
}

CASE(only_select_updates_its_timeout, 0)
{
    const struct pair p = warm_pair();
    struct pollfd watched = {p.near->fd, POLLIN, 0};
    struct timeval coarse = {0, 10000};
    struct timespec precise = {0, 10000000};
    fd_set set;

    FD_ZERO(&set);
    FD_SET(p.near->fd, &set);
    EQUAL(select(p.near->fd + 1, &set, NULL, NULL, &coarse), 0);
    CHECK(!FD_ISSET(p.near->fd, &set) && coarse.tv_sec == 0 && coarse.tv_usec == 0);
    EQUAL(ppoll(&watched, 1, &precise, NULL), 0);
    EQUAL(precise.tv_nsec, 10000000);
    FD_SET(p.near->fd, &set);
    put(p.far, 1);
    coarse.tv_sec = 1000;
    EQUAL(select(p.near->fd + 1, &set, NULL, NULL, &coarse), 1);
    CHECK(coarse.tv_sec > 500);
}

CASE(bad_timeouts_are_refused, 0)
{
    const struct pair p = warm_pair();
    struct pollfd watched = {p.near->fd, POLLOUT, 0};
    const struct timespec bad = {0, 2000000000};
    fd_set set;

    FD_ZERO(&set);
    FD_SET(p.near->fd, &set);
    FAILS(ppoll(&watched, 1, &bad, NULL), EINVAL);
    FAILS(pselect(p.near->fd + 1, NULL, &set, NULL, &bad, NULL), EINVAL);
    FAILS(select(p.near->fd + 1, NULL, &set, NULL, &(struct timeval){-1, 0}), EINVAL);
    FAILS(select(-1, NULL, &set, NULL, NULL), EINVAL);
}
