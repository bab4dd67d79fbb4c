/* Many connections of one peer, with messages of every size, served by threads that sleep. */
#include "tests/conformance/harness/crowd.h"

#include "tests/conformance/conformance.h"
#include "tests/soak/footprint.h"

#include <sys/eventfd.h>

#define CONNECTIONS 192
#define ASKERS 4
#define LARGEST (512 * KIB)
#define BURST 8

/* The last two share a set, in which one-shots keep them apart. */
#define SERVERS 4

static const uint32_t triggers[SERVERS - 1] = {EPOLLIN, EPOLLIN | EPOLLET, EPOLLIN | EPOLLONESHOT};

static int sets[SERVERS - 1];
static struct call *servers[SERVERS];
static struct footprint before;

static void watch(size_t kind, int operation, struct end *end)
{
    struct epoll_event event = {triggers[kind], {.ptr = end}};

    MUST(epoll_ctl(sets[kind], operation, end->fd, &event));
}

/* Both processes see how long the request on each connection is. The reply is as long. */
static _Atomic size_t *sizes;

static _Atomic size_t *size_for(const struct end *last, const struct end *end)
{
    return &sizes[(last - end) / 2];
}

static void answer(struct end *last, struct end *end)
{
    if (recv_once(end, 1, MSG_DONTWAIT) != 1) {
        EQUAL(errno, EAGAIN);
        return;
    }

    const size_t size = *size_for(last, end);

    get(end, size - 1);
    put(end, size);
}

static ssize_t serve(struct end *last, size_t kind)
{
    for (struct epoll_event event;;) {
        EQUAL(epoll_wait(sets[kind], &event, 1, -1), 1);
        if (!event.data.ptr)
            return 0;
        answer(last, event.data.ptr);
        if (triggers[kind] & EPOLLONESHOT)
            watch(kind, EPOLL_CTL_MOD, event.data.ptr);
    }
}

STEP(start_servers)
{
    for (size_t kind = 0; kind < COUNT_OF(sets); kind++)
        sets[kind] = MUST(epoll_create1(0));
    for (size_t i = 0; i < CONNECTIONS; i++)
        watch(i % COUNT_OF(sets), EPOLL_CTL_ADD, nth_before(end, i));
    for (size_t i = 0; i < SERVERS; i++)
        servers[i] = start_call(serve, end, min_size(i, COUNT_OF(sets) - 1));
}

STEP(stop_servers)
{
    const int dismissal = MUST(eventfd(1, 0));

    for (size_t kind = 0; kind < COUNT_OF(sets); kind++)
        MUST(epoll_ctl(sets[kind], EPOLL_CTL_ADD, dismissal, &(struct epoll_event){EPOLLIN, {0}}));
    for (size_t i = 0; i < SERVERS; i++)
        join_call(servers[i]);
}

static ssize_t ask(struct end *last, size_t asker)
{
    uint64_t state = options.seed + asker + last->sent;

    for (unsigned i = 0; i < count_or(200) * BURST; i++) {
        struct end *end =
            nth_before(last, random_below(&state, CONNECTIONS / ASKERS) * ASKERS + asker);
        const size_t size = random_size(&state, LARGEST);

        *size_for(last, end) = size;
        put(end, size);
        get(end, size);
        nap_ms(random_below(&state, BURST) == 0);
    }
    return 0;
}

STEP(ask_at_random)
{
    struct call *askers[ASKERS];

    for (size_t i = 0; i < ASKERS; i++)
        askers[i] = start_call(ask, end, i);
    for (size_t i = 0; i < ASKERS; i++)
        join_call(askers[i]);
}

STEP(note_footprint)
{
    before = settled_footprint();
}

STEP(expect_same_footprint)
{
    expect_flat(&before, 0);
}

CASE(mixed_sizes_and_sleeping_threads, PROCESSES | SHM_ONLY)
{
    sizes = mmap(NULL, CONNECTIONS * sizeof *sizes, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(sizes != MAP_FAILED);

    const struct cast c = warm_cast();

    add_crowd(c, CONNECTIONS - 1);
    tell(c.far, start_servers, 0);
    for (int spell = 0; spell < 4; spell++) {
        if (spell == 1)
            tell_both(c, note_footprint, note_footprint, 0);
        tell(c.near, ask_at_random, 0);
    }
    tell_both(c, expect_same_footprint, expect_same_footprint, 0);
    tell(c.far, stop_servers, 0);
    settle_crowd(c, CONNECTIONS);
}
