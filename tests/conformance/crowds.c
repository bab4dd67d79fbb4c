/* What many connections, and many sleeping threads, cost two processes. All by counts. */
#include "tests/conformance/conformance.h"
#include "tests/conformance/harness/crowd.h"

#include <sys/eventfd.h>

#define AT_MOST(got, most)                                           \
    do {                                                             \
        const long figure = (got);                                   \
        if (figure > (long)(most))                                   \
            FAIL("%s is %ld, over %ld", #got, figure, (long)(most)); \
    } while (0)

static struct {
    long descriptors;
    long mappings;
    long size_kib;
    long resident_kib;
} before;

static long mappings(void)
{
    return read_figure("/proc/self/maps", NULL);
}

static long status_of(const char *label)
{
    return read_figure("/proc/self/status", label);
}

STEP(take_stock)
{
    before.descriptors = open_descriptors();
    before.mappings = mappings();
    before.size_kib = status_of("VmSize:");
    before.resident_kib = status_of("VmRSS:");
}

STEP(expect_little_growth)
{
    AWAIT(open_descriptors() <= before.descriptors + (long)argument + 8);
    AT_MOST(mappings() - before.mappings, 32);
    AT_MOST(status_of("VmSize:") - before.size_kib, argument * 64);
}

STEP(open_all_but)
{
    for (size_t count = open_descriptors(); count < USUAL_LIMIT - argument; count++)
        MUST(open("/dev/null", O_RDONLY));
}

CASE(hundreds_shift_and_cost_little, PROCESSES | LIMITS | SHM_ONLY)
{
    const size_t count = 600;

    limit_descriptors(NULL, USUAL_LIMIT);

    const struct cast c = warm_cast();

    tell_both(c, take_stock, take_stock, 0);
    add_crowd(c, count);
    tell_both(c, expect_little_growth, expect_little_growth, count);
    tell_both(c, open_all_but, open_all_but, 24);
    converse(c.near, c.far);
    settle_crowd(c, count + 1);
}

/* Most of a window. */
#define LARGE (160 * KIB)

STEP(put_much_on_each)
{
    for (size_t i = 0; i < argument; i++)
        put(nth_before(end, i), LARGE);
}

STEP(get_much_from_each)
{
    for (size_t i = 0; i < argument; i++)
        get(nth_before(end, i), LARGE);
}

STEP(await_memory_back)
{
    AWAIT(status_of("VmRSS:") - before.resident_kib <= 1024 + (long)argument * 8);
}

CASE(memory_comes_back, PROCESSES | LIMITS | SHM_ONLY)
{
    const size_t count = 100;
    const struct cast c = warm_cast();

    add_crowd(c, count - 1);
    tell_both(c, take_stock, take_stock, 0);
    begin(c.near, put_much_on_each, count);
    /* The writer gets ahead, so that many windows hold bytes at once. */
    nap_ms(QUIET_MS);
    tell(c.far, get_much_from_each, count);
    finish(c.near);
    tell_both(c, get_much_from_each, put_much_on_each, count);
    tell_both(c, await_memory_back, await_memory_back, count);
    tell_both(c, put_much_on_each, get_much_from_each, count);
    settle_crowd(c, count);
}

#define MOST_CALLS 200

static struct call *calls[MOST_CALLS];

static ssize_t get_one(struct end *end, size_t polls_first)
{
    if (polls_first)
        EQUAL(poll(&(struct pollfd){end->fd, POLLIN, 0}, 1, -1), 1);
    get(end, 1);
    return 0;
}

static long sleeps_during_a_pause(void)
{
    const long sleeps = sleeps_of(RUSAGE_SELF);

    nap_ms(200);
    return sleeps_of(RUSAGE_SELF) - sleeps;
}

STEP(block_on_each)
{
    const int descriptors = open_descriptors();

    for (size_t i = 0; i < argument; i++)
        calls[i] = start_call(get_one, nth_before(end, i), i % 2);
    AWAIT(sleeps_during_a_pause() <= 3);
    AT_MOST(open_descriptors(), descriptors);
}

STEP(put_one_on_each)
{
    for (size_t i = 0; i < argument; i++)
        put(nth_before(end, i), 1);
}

STEP(join_each)
{
    for (size_t i = 0; i < argument; i++)
        join_call(calls[i]);
}

CASE(idle_threads_cost_nothing, PROCESSES | NATIVE | SHM_ONLY)
{
    const struct cast c = warm_cast();

    add_crowd(c, MOST_CALLS - 1);
    tell(c.near, block_on_each, MOST_CALLS);
    tell_both(c, join_each, put_one_on_each, MOST_CALLS);
    settle_crowd(c, MOST_CALLS);
}

#define HERD 32
#define REQUESTS 200

static int herd_set;
static int dismissal;
static _Atomic long herd_sleeps;

static ssize_t serve_in_herd(struct end *end, size_t events)
{
    const long sleeps = sleeps_of(RUSAGE_THREAD);
    struct epoll_event event;

    while (MUST(epoll_wait(herd_set, &event, 1, -1)) && event.data.u64 != tag_of(dismissal)) {
        EQUAL(event.data.u64, tag_of(end->fd));
        if (recv_once(end, 1, MSG_DONTWAIT) == 1)
            put(end, 1);
        if (events & EPOLLONESHOT)
            MUST(control(herd_set, EPOLL_CTL_MOD, end->fd, events));
    }
    herd_sleeps += sleeps_of(RUSAGE_THREAD) - sleeps;
    return 0;
}

STEP(start_herd)
{
    dismissal = MUST(eventfd(0, 0));
    herd_set = set_with(end->fd, argument);
    MUST(control(herd_set, EPOLL_CTL_ADD, dismissal, EPOLLIN));
    for (size_t i = 0; i < HERD; i++)
        calls[i] = blocked_call(serve_in_herd, end, argument);
}

/* Each thread also sleeps to begin with, and may meet the others at a lock as they leave. */
STEP(dismiss_herd)
{
    MUST(eventfd_write(dismissal, 1));
    join_each(end, HERD);
    AT_MOST(herd_sleeps, 2 * REQUESTS + 4 * HERD);
}

STEP(ask_at_leisure)
{
    for (size_t i = 0; i < argument; i++) {
        put(end, 1);
        get(end, 1);
        nap_ms(1);
    }
}

static void wake_one_of_a_herd(uint32_t events)
{
    const struct cast c = warm_cast();

    tell(c.near, start_herd, events);
    tell(c.far, ask_at_leisure, REQUESTS);
    tell(c.near, dismiss_herd, 0);
}

CASE(an_edge_wakes_one_thread, PROCESSES | NATIVE | SHM_ONLY)
{
    wake_one_of_a_herd(EPOLLIN | EPOLLET);
}

CASE(a_one_shot_wakes_one_thread, PROCESSES | NATIVE | SHM_ONLY)
{
    wake_one_of_a_herd(EPOLLIN | EPOLLONESHOT);
}

/* Enough calls to make a connection busy. */
#define BUSY 40

/* Whichever has a turn at one end is last in the queue at the other, and none times out. */
CASE_WITH(ends_that_queue_in_opposite_orders_shift, SHUNT_ONLY | SHM_ONLY,
          "SHUNT_MAX_MEETINGS=1 SHUNT_MEET_TIMEOUT_MS=600000")
{
    union endpoint address = options.address;
    const int listener = listen_at(&address);
    struct pair pairs[40];

    warm_up(pair_at(listener, &address));
    for (struct pair *p = pairs; p < pairs + COUNT_OF(pairs); p++)
        *p = pair_at(listener, &address);
    for (size_t i = COUNT_OF(pairs) * BUSY; i-- > 0;)
        put(pairs[i / BUSY].far, 1);
    for (size_t i = 0; i < COUNT_OF(pairs) * BUSY; i++)
        get(pairs[i / BUSY].near, 1);
    for (struct pair *p = pairs; p < pairs + COUNT_OF(pairs); p++)
        warm_up(*p);
}
