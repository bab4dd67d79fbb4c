/* Shorthand for epoll. A descriptor is registered with a tag that is made from its number. */
#pragma once

#include "tests/conformance/harness/ends.h"

#include <sys/epoll.h>

/* Uses all 64 bits, which a library that borrows some would not give back. */
static inline uint64_t tag_of(int fd)
{
    return UINT64_C(0xfedcba9876540000) + (uint64_t)fd;
}

static inline int control(int set, int operation, int fd, uint32_t events)
{
    struct epoll_event event = {events, {.u64 = tag_of(fd)}};

    return epoll_ctl(set, operation, fd, &event);
}

static inline int set_with(int fd, uint32_t events)
{
    const int set = MUST(epoll_create1(0));

    MUST(control(set, EPOLL_CTL_ADD, fd, events));
    return set;
}

/* The events of a set in which nothing but `fd` may be ready; 0 after the timeout. */
static inline uint32_t events_within(int set, int fd, int milliseconds)
{
    struct epoll_event events[4];
    const int count = MUST(epoll_wait(set, events, COUNT_OF(events), milliseconds));

    if (count == 0)
        return 0;
    EQUAL(count, 1);
    EQUAL(events[0].data.u64, tag_of(fd));
    return events[0].events;
}

static inline uint32_t next_events(int set, const struct end *end)
{
    return events_within(set, end->fd, -1);
}

static inline bool is_quiet(int set)
{
    struct epoll_event event;

    return MUST(epoll_wait(set, &event, 1, QUIET_MS)) == 0;
}

/* As a call's body. */
static inline ssize_t wait_in_set(struct end *end, size_t set)
{
    return next_events((int)set, end);
}
