/* Odd arguments to poll(), select() and epoll. */
#include "tests/conformance/arguments/arguments.h"

enum {
    READABLE,
    WRITABLE,
    EXCEPTIONAL,
    POLLED,
    WITH_CLOSED
};

/* The socket comes twice, round a descriptor that is to be passed over or that is not open. */
static long polled_of(const struct twin *twin, long pair)
{
    const long *given = (const long *)pair;
    struct pollfd *fds = spare_memory(POLLED);

    fds[0] = fds[2] = (struct pollfd){twin->fd, (short)given[0], -1};
    fds[1] = (struct pollfd){(int)given[1], POLLIN, -1};
    return (long)fds;
}

static long set_of(const struct twin *twin, long which)
{
    fd_set *set = spare_memory(which % WITH_CLOSED);

    FD_SET(twin->fd, set);
    if (which >= WITH_CLOSED)
        FD_SET(UNUSED_FD, set);
    return (long)set;
}

static long mask_with_size(const struct twin *twin, long pair)
{
    const long *given = (const long *)pair;

    (void)twin;
    memory->mask_and_size[0] = given[0] == 1 ? (long)&memory->mask : given[0];
    memory->mask_and_size[1] = given[1];
    return (long)memory->mask_and_size;
}

static long epoll_set(const struct twin *twin, long is_empty)
{
    return is_empty ? twin->empty_set : twin->set;
}

static long event_of(const struct twin *twin, long events)
{
    (void)twin;
    memory->events[0] = (struct epoll_event){.events = (uint32_t)events, .data.u64 = 9};
    return (long)memory->events;
}

/* clang-format off */
#define PAIR(make, traits, ...) \
    {"{" #__VA_ARGS__ "}", traits, (long)(const long[]){__VA_ARGS__}, make}
#define SETS(which) \
    ONE_OF({"{socket}", 0, which, set_of}, {"{socket, closed}", 0, (which) + WITH_CLOSED, set_of}, \
           NUMBER(NULL), FIRST_PAGE(0))
#define SELECTED set_ends, SETS(READABLE), SETS(WRITABLE), SETS(EXCEPTIONAL)
#define CHECKED_COUNTS ONE_OF(NUMBER(3), NUMBER(0), NUMBER(1025))
#define EVENT(events) {"&" #events, 0, events, event_of}

static const struct value polled[] = {
    PAIR(polled_of, 0, ALL_EVENTS, -1), PAIR(polled_of, 0, 0, -1), PAIR(polled_of, 0, -1, INT_MIN),
    PAIR(polled_of, 0, POLLRDNORM | POLLWRNORM | POLLRDBAND | POLLWRBAND, -1),
    PAIR(polled_of, 0, POLLPRI, -1), PAIR(polled_of, 0, POLLIN, UNUSED_FD),
    PAIR(polled_of, 0, POLLIN, INT_MAX), NOWHERE, FIRST_PAGE(0), {0},
};

static const struct value poll_counts[] = {
    NUMBER(3), NUMBER(0), NUMBER(1), NUMBER(1024), NUMBER(1025), NUMBER_WITH(INT_MAX, UNREADABLE),
    NUMBER_WITH(UPPER_HALF + 3, UNREADABLE), NUMBER_WITH(-1, UNREADABLE), {0},
};

static const struct value milliseconds[] = {
    NUMBER(0), NUMBER(1), NUMBER_WITH(-1, FOREVER), NUMBER_WITH(INT_MIN, FOREVER),
    NUMBER_WITH(INT_MAX, FOREVER), NUMBER(UPPER_HALF), {0},
};

static const struct value times[] = {
    TIME(0, 0, 0), TIME(0, 1000, 0), TIME(1000, 0, FOREVER), TIME(LONG_MAX, 999999, FOREVER),
    TIME(18446744074, 0, FOREVER), TIME(-1, 0, 0), TIME(0, -1, 0), TIME(1, -1, FOREVER),
    TIME(0, 1000000000, FOREVER), TIME(-1, 2000000, FOREVER), TIME(0, LONG_MAX, FOREVER),
    NUMBER_WITH(NULL, FOREVER), FIRST_PAGE(RAW), {0},
};

static const struct value masks[] = {AT(mask), NUMBER(NULL), FIRST_PAGE(0), {0}};

static const struct value mask_sizes[] = {
    NUMBER(8), NUMBER_WITH(0, RAW), NUMBER_WITH(4, RAW), NUMBER_WITH(128, RAW),
    NUMBER_WITH(SIZE_MAX, RAW), {0},
};

static const struct value masks_with_sizes[] = {
    PAIR(mask_with_size, 0, 1, 8), PAIR(mask_with_size, 0, 1, 0), PAIR(mask_with_size, 0, 1, 128),
    PAIR(mask_with_size, 0, 0, 5), PAIR(mask_with_size, UNREADABLE, 16, 8), NUMBER(NULL),
    FIRST_PAGE(0), {0},
};

static const struct value set_ends[] = {
    NUMBER(256), NUMBER(0), NUMBER(-1), NUMBER(INT_MIN), NUMBER(FD_SETSIZE), NUMBER(FD_SETSIZE + 1),
    NUMBER(INT_MAX), {"socket", 0, 0, subject}, {"socket + 1", 0, 1, subject}, {0},
};

static const struct value sets[] = {
    {"set", 0, false, epoll_set}, {"empty set", 0, true, epoll_set}, SUBJECT, NO_FDS, {0},
};

static const struct value operations[] = {
    NUMBER(EPOLL_CTL_MOD), NUMBER(EPOLL_CTL_ADD), NUMBER(EPOLL_CTL_DEL), NUMBER(0), NUMBER(-1), {0},
};

static const struct value interests[] = {
    EVENT(EPOLLOUT), EVENT(0), EVENT(UINT_MAX), EVENT(0xffff), EVENT(EPOLLOUT | EPOLLEXCLUSIVE),
    EVENT(EPOLLRDHUP | EPOLLEXCLUSIVE), EVENT(EPOLLOUT | EPOLLWAKEUP), NOWHERE, FIRST_PAGE(0),
    UNMAPPED(0), {0},
};

static const struct value harvests[] = {AT(events), NOWHERE, FIRST_PAGE(0), {0}};

static const struct value capacities[] = {
    NUMBER(4), NUMBER(1), NUMBER(0), NUMBER(-1), NUMBER(INT_MAX / sizeof(struct epoll_event)),
    NUMBER(INT_MAX / sizeof(struct epoll_event) + 1), NUMBER(INT_MAX), {0},
};

static const struct signature polling[] = {
#ifdef SYS_poll
    {BOTH(poll), RAW, {polled, poll_counts, milliseconds}},
#endif
    {LIBC(poll), 0, {polled, poll_counts, milliseconds}},
    {BOTH(ppoll), 0, {polled, poll_counts, times, masks, mask_sizes}},
    {LIBC(__poll_chk), STATELESS, {polled, CHECKED_COUNTS, milliseconds, ONLY(SIZE_MAX)}},
    {LIBC(__ppoll_chk), STATELESS, {polled, CHECKED_COUNTS, times, masks, ONLY(SIZE_MAX)}},
    {LIBC(poll), STATELESS, {ONE_OF(PAIR(polled_of, 0, POLLPRI, -1)), ONLY(3), milliseconds}},
    {BOTH(ppoll), STATELESS,
     {ONE_OF(PAIR(polled_of, 0, POLLPRI, -1)), ONLY(3), times, masks, mask_sizes}},
    {0},
};

static const struct signature selecting[] = {
#ifdef SYS_select
    {BOTH(select), RAW, {SELECTED, times}},
#endif
    {LIBC(select), 0, {SELECTED, times}},
    {LIBC(pselect), 0, {SELECTED, times, masks}},
    {BOTH(pselect6), RAW, {SELECTED, times, masks_with_sizes}},
    {LIBC(select), STATELESS, {ONLY(256), ONLY(NULL), ONLY(NULL), SETS(EXCEPTIONAL), times}},
    {0},
};

static const struct signature registering[] = {
    {BOTH(epoll_ctl), CHANGES, {sets, operations, sockets, interests}, .pivot = 1},
    {BOTH(epoll_ctl), CHANGES,
     {ONE_OF({"empty set", 0, true, epoll_set}), ONLY(EPOLL_CTL_ADD),
      ONE_OF(SUBJECT, {"set", 0, false, epoll_set}, {"itself", 0, true, epoll_set}), interests}},
    {LIBC(epoll_create), STATELESS | GIVES_FD, {ONE_OF(NUMBER(INT_MAX), NUMBER(0), NUMBER(-1))}},
    {BOTH(epoll_create1), STATELESS | GIVES_FD, {ONE_OF(NUMBER(0), NUMBER(1), NUMBER(-1))}},
    {0},
};

static const struct signature harvesting[] = {
#ifdef SYS_epoll_wait
    {BOTH(epoll_wait), RAW, {sets, harvests, capacities, milliseconds}},
#endif
    {LIBC(epoll_wait), 0, {sets, harvests, capacities, milliseconds}},
    {BOTH(epoll_pwait), 0, {sets, harvests, capacities, milliseconds, masks, mask_sizes}},
    {BOTH(epoll_pwait2), 0, {sets, harvests, capacities, times, masks, mask_sizes}},
    {0},
};
/* clang-format on */

COMPARISON(odd_polls, SLOW, polling)
COMPARISON(odd_selects, SLOW, selecting)
COMPARISON(odd_registrations, SLOW, registering)
COMPARISON(odd_epoll_waits, SLOW, harvesting)
