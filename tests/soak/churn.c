/* Many connections, one after another and all at once. */
#include "tests/conformance/conformance.h"
#include "tests/conformance/harness/crowd.h"
#include "tests/soak/footprint.h"

#define EAGER "SHUNT_SHIFT_AFTER=0"

/* The accepting end closes first, so that TIME_WAIT holds none of the connecting end's ports. */
static void one_life(struct pair p, int listener, const union endpoint *address, unsigned serial)
{
    const int set = MUST(epoll_create1(0));

    p.near->settled = p.far->settled = false;
    p.near->fd = new_socket(0);
    connect_to(p.near->fd, address);
    p.far->fd = MUST(accept(listener, NULL, NULL));
    MUST(control(set, EPOLL_CTL_ADD, p.near->fd, EPOLLIN));
    warm_up(p);
    put(p.far, 5000);
    EQUAL(next_events(set, p.near), EPOLLIN);
    settle(p.near);
    settle(p.far);
    if (serial % 4 == 1)
        shut(p.far, SHUT_WR);
    if (serial % 8 == 2)
        set_option(p.near->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    close_end(p.far);
    get_eof(p.near);
    close_end(p.near);
    MUST(close(set));
}

CASE_WITH(footprint_stays_flat, 0, EAGER)
{
    const unsigned count = count_or(100000);
    const struct pair p = new_pair();
    union endpoint address = options.address;
    const int listener = listen_at(&address);
    struct footprint before = {0};

    for (unsigned serial = 0; serial < count; serial++) {
        if (serial == min_size(count / 5, 1000))
            before = settled_footprint();
        trying("connection %u", serial);
        one_life(p, listener, &address, serial);
    }
    expect_flat(&before, 0);
}

STEP(raise_descriptor_limit)
{
    struct rlimit both;

    MUST(getrlimit(RLIMIT_NOFILE, &both));
    both.rlim_cur = both.rlim_max;
    MUST(setrlimit(RLIMIT_NOFILE, &both));
}

STEP(put_on_all)
{
    for (size_t i = 0; i < argument; i++)
        put(nth_before(end, i), 100);
}

STEP(get_from_all_by_epoll)
{
    const int set = MUST(epoll_create1(0));
    struct epoll_event events[64];

    for (size_t i = 0; i < argument; i++) {
        struct epoll_event event = {EPOLLIN, {.ptr = nth_before(end, i)}};

        MUST(epoll_ctl(set, EPOLL_CTL_ADD, nth_before(end, i)->fd, &event));
    }
    for (size_t left = argument * 100; left > 0;)
        for (int i = MUST(epoll_wait(set, events, COUNT_OF(events), -1)); i-- > 0;)
            left -= MUST(recv_once(events[i].data.ptr, 100, MSG_DONTWAIT));
    CHECK(is_quiet(set));
}

STEP(get_eof_from_all)
{
    for (size_t i = 0; i < argument; i++)
        get_eof(nth_before(end, i));
}

CASE_WITH(all_open_at_once, PROCESSES, EAGER)
{
    const unsigned count = count_or(5000);

    raise_descriptor_limit(NULL, 0);

    const struct cast c = warm_cast();

    for (unsigned serial = 1; serial < count; serial++) {
        trying("connection %u", serial);
        connect_cast(c);
        warm_up_cast(c);
    }
    begin(c.far, get_from_all_by_epoll, count);
    tell(c.near, put_on_all, count);
    finish(c.far);
    tell(c.far, put_on_all, count);
    tell(c.near, get_from_all_by_epoll, count);
    tell(c.near, put_on_all, count);
    settle_crowd(c, count);
    leave(c.near);
    tell(c.far, get_eof_from_all, count);
}
