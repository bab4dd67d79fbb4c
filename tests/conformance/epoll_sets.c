/* Epoll sets as such: nested, copied, shared by threads, and crowded. */
#include "tests/conformance/conformance.h"

#include <sys/eventfd.h>

static ssize_t wait_in_outer_set(struct end *inner, size_t outer)
{
    return events_within((int)outer, inner->fd, -1);
}

CASE(nested, THREADS)
{
    const struct pair p = warm_pair();
    const int inner = set_with(p.near->fd, EPOLLIN);
    struct end middle = {.fd = set_with(inner, EPOLLIN)};
    const int outer = set_with(middle.fd, EPOLLIN);

    for (int round = 0; round < 3; round++) {
        CHECK(is_quiet(outer));

        struct call *call = blocked_call(wait_in_outer_set, &middle, outer);

        put(p.far, 1);
        EQUAL(join_call(call), EPOLLIN);
        EQUAL(events_within(middle.fd, inner, 0), EPOLLIN);
        EQUAL(events_within(inner, p.near->fd, 0), EPOLLIN);
        EQUAL(events_within(outer, middle.fd, 0), EPOLLIN);
        get(p.near, 1);
    }
}

CASE(nested_edge_triggered, 0)
{
    const struct pair p = warm_pair();
    const int inner = set_with(p.near->fd, EPOLLIN | EPOLLET);
    const int outer = set_with(inner, EPOLLIN | EPOLLET);

    CHECK(is_quiet(outer));
    for (int i = 0; i < 4; i++) {
        put(p.far, 1);
        EQUAL(events_within(outer, inner, -1), EPOLLIN);
        EQUAL(next_events(inner, p.near), EPOLLIN);
        get(p.near, 1);
    }
}

CASE(watched_by_every_waiter, THREADS)
{
    const struct pair p = warm_pair();
    struct end set = {.fd = set_with(p.near->fd, EPOLLIN)};

    EACH (waiter, waiters) {
        EQUAL(waiter->call(set.fd, POLLIN, 0, NULL), 0);

        struct call *call = blocked_call(await_input_by, &set, waiter - waiters);

        put(p.far, 1);
        EQUAL(join_call(call), 1);
        EQUAL(events_within(set.fd, p.near->fd, 0), EPOLLIN);
        EQUAL(waiter->call(set.fd, POLLIN, 0, NULL), 1);
        get(p.near, 1);
    }
}

CASE(watched_from_before_the_shift, THREADS)
{
    const struct pair p = cold_pair();
    struct end set = {.fd = set_with(p.near->fd, EPOLLRDHUP)};
    struct call *outside = blocked_call(await_input_by, &set, 0);
    struct call *inside = blocked_call(wait_in_set, p.near, set.fd);

    warm_up(p);
    shut(p.far, SHUT_WR);
    EQUAL(join_call(outside), 1);
    EQUAL(join_call(inside), EPOLLRDHUP);
}

CASE(duplicated, 0)
{
    const struct pair p = warm_pair();
    const int first = MUST(epoll_create1(0));
    const int second = MUST(dup(first));

    MUST(control(first, EPOLL_CTL_ADD, p.near->fd, EPOLLIN | EPOLLET));
    put(p.far, 1);
    EQUAL(next_events(second, p.near), EPOLLIN);
    CHECK(is_quiet(first));
    MUST(close(first));
    put(p.far, 1);
    EQUAL(next_events(second, p.near), EPOLLIN);
    MUST(close(second));
    CHECK(is_quiet(MUST(epoll_create1(0))));
    exchange(p);
}

CASE(one_socket_in_several_sets, 0)
{
    const struct pair p = warm_pair();
    const int sets[] = {set_with(p.near->fd, EPOLLIN), set_with(p.near->fd, EPOLLIN | EPOLLET),
                        set_with(p.near->fd, EPOLLIN | EPOLLET)};

    for (size_t round = 0; round < 3; round++) {
        put(p.far, 1);
        for (size_t i = 0; i < 3; i++)
            EQUAL(next_events(sets[(i + round) % 3], p.near), EPOLLIN);
        get(p.near, 1);
    }
}

CASE(changes_wake_a_sleeper, THREADS)
{
    const struct pair p = warm_pair();
    const int set = MUST(epoll_create1(0));
    struct call *call = blocked_call(wait_in_set, p.near, set);

    deliver(p.far, 1);
    MUST(control(set, EPOLL_CTL_ADD, p.near->fd, EPOLLIN));
    EQUAL(join_call(call), EPOLLIN);
    get(p.near, 1);
    call = blocked_call(wait_in_set, p.near, set);
    MUST(control(set, EPOLL_CTL_MOD, p.near->fd, EPOLLOUT));
    EQUAL(join_call(call), EPOLLOUT);
    MUST(control(set, EPOLL_CTL_DEL, p.near->fd, 0));
    call = blocked_call(wait_in_set, p.near, set);
    MUST(control(set, EPOLL_CTL_ADD, p.near->fd, EPOLLIN));
    await_blocked(call);
    put(p.far, 1);
    EQUAL(join_call(call), EPOLLIN);
}

#define SLEEPERS 3

static int returned(struct call *const *calls)
{
    int count = 0;

    for (int i = 0; i < SLEEPERS; i++)
        count += calls[i]->returned;
    return count;
}

/* With `each_write` 1, a write wakes one sleeper; with SLEEPERS, all of them. */
static void wake_sleepers(uint32_t trigger, int each_write)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN | trigger);
    struct call *calls[SLEEPERS];

    for (int i = 0; i < SLEEPERS; i++)
        calls[i] = blocked_call(wait_in_set, p.near, set);
    for (int woken = each_write; woken <= SLEEPERS; woken += each_write) {
        put(p.far, 1);
        AWAIT(returned(calls) >= woken);
        nap_ms(QUIET_MS);
        EQUAL(returned(calls), woken);
    }
    for (int i = 0; i < SLEEPERS; i++)
        EQUAL(join_call(calls[i]), EPOLLIN);
}

CASE(level_wakes_every_thread, THREADS)
{
    wake_sleepers(0, SLEEPERS);
}

CASE(edge_wakes_one_thread, THREADS)
{
    wake_sleepers(EPOLLET, 1);
}

static _Atomic int workers_inside;

/* Echoes until the end of the stream, which it leaves for the next worker to find too. */
static ssize_t work(struct end *end, size_t set)
{
    for (ssize_t got = 1; got > 0;) {
        next_events((int)set, end);
        EQUAL(++workers_inside, 1);
        got = MUST(recv_once(end, 100, MSG_DONTWAIT));
        if (got > 0)
            put(end, got);
        workers_inside--;
        MUST(control((int)set, EPOLL_CTL_MOD, end->fd, EPOLLIN | EPOLLONESHOT));
    }
    return 0;
}

CASE(one_shot_pool_of_workers, THREADS)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN | EPOLLONESHOT);
    struct call *workers[4];

    for (size_t i = 0; i < COUNT_OF(workers); i++)
        workers[i] = start_call(work, p.near, set);
    for (int round = 0; round < 100; round++) {
        put(p.far, 250);
        get(p.far, 250);
    }
    shut(p.far, SHUT_WR);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        join_call(workers[i]);
}

static bool reports_soon(int set, int fd, int capacity)
{
    struct epoll_event events[8];

    for (int call = 0; call < 200; call++)
        for (int i = MUST(epoll_wait(set, events, capacity, -1)); i-- > 0;)
            if (events[i].data.u64 == tag_of(fd))
                return true;
    return false;
}

CASE(nothing_starves, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLOUT);
    const int counters[] = {MUST(eventfd(0, 0)), MUST(eventfd(0, 0))};

    MUST(control(set, EPOLL_CTL_ADD, p.far->fd, EPOLLOUT));
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        MUST(control(set, EPOLL_CTL_ADD, counters[i], EPOLLIN));
        CHECK(!reports_soon(set, counters[i], 8));
        MUST(eventfd_write(counters[i], 1));
        CHECK(reports_soon(set, counters[i], 8));
    }
    for (int round = 0; round < 3; round++) {
        CHECK(reports_soon(set, p.near->fd, 1));
        CHECK(reports_soon(set, counters[0], 1));
        CHECK(reports_soon(set, p.far->fd, 1));
        CHECK(reports_soon(set, counters[1], 1));
    }
}

CASE(edges_that_do_not_fit_are_kept, 0)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN | EPOLLET);
    const int counter = MUST(eventfd(1, 0));
    struct epoll_event event;
    uint64_t sum = 0;

    MUST(control(set, EPOLL_CTL_ADD, p.far->fd, EPOLLIN | EPOLLET));
    MUST(control(set, EPOLL_CTL_ADD, counter, EPOLLIN | EPOLLET));
    deliver(p.near, 1);
    deliver(p.far, 1);
    for (int i = 0; i < 3; i++) {
        EQUAL(epoll_wait(set, &event, 1, -1), 1);
        sum += event.data.u64;
    }
    EQUAL(sum, tag_of(p.near->fd) + tag_of(p.far->fd) + tag_of(counter));
    CHECK(is_quiet(set));
}

CASE(kernel_descriptor_wakes_a_sleeper, THREADS)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN);
    struct end counter = {.fd = MUST(eventfd(0, 0))};

    MUST(control(set, EPOLL_CTL_ADD, counter.fd, EPOLLIN));

    struct call *call = blocked_call(wait_in_set, &counter, set);

    MUST(eventfd_write(counter.fd, 1));
    EQUAL(join_call(call), EPOLLIN);
}

CASE(only_the_ready_socket_is_reported, 0)
{
    struct pair pairs[4];
    const int set = MUST(epoll_create1(0));
    uint64_t state = options.seed;

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        pairs[i] = warm_pair();
        MUST(control(set, EPOLL_CTL_ADD, pairs[i].near->fd, EPOLLIN));
        MUST(control(set, EPOLL_CTL_ADD, pairs[i].far->fd, EPOLLIN));
    }
    for (int round = 0; round < 200; round++) {
        const struct pair p = pairs[random_below(&state, COUNT_OF(pairs))];
        struct end *reader = random_below(&state, 2) ? p.near : p.far;

        put(other_end(reader), 1);
        EQUAL(next_events(set, reader), EPOLLIN);
        get(reader, 1);
    }
}

/* After a full array the shifted sockets go first, before the kernel has said which have news. */
CASE(a_look_after_a_full_array, SHM_ONLY)
{
    const struct pair p = warm_pair();
    const int set = set_with(p.near->fd, EPOLLIN);
    const int other = MUST(eventfd(1, 0));
    struct epoll_event event;

    CHECK(is_quiet(set));
    MUST(control(set, EPOLL_CTL_ADD, other, EPOLLIN | EPOLLET));
    EQUAL(epoll_wait(set, &event, 1, 0), 1);
    deliver(p.far, 1);
    EQUAL(events_within(set, p.near->fd, 0), EPOLLIN);
}
