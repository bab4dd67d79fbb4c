/*
 * Makes the same random calls on a connection under test and on one that no preload sees, and
 * compares every answer. Few bytes are ever outstanding, so the depth of buffers does not matter.
 */
#include "tests/conformance/conformance.h"

#define OUTSTANDING_MAX (32 * KIB)
#define OPEN_STEPS 120 /* before any call that ends a direction */
#define ALL_STEPS 160

/* clang-format off */
#define COMPARED_CALLS(X) \
    X(send) X(recv) X(poll) X(ioctl) X(shutdown) X(close) X(getsockopt) X(setsockopt) \
    X(epoll_create1) X(epoll_ctl) X(epoll_wait) X(socket) X(connect) X(accept4)
/* clang-format on */

struct side {
#define X(name) __typeof__(name) *(name);
    COMPARED_CALLS(X)
#undef X
    int fds[2];
    int sets[2];
    char bytes[OUTSTANDING_MAX];
};

enum operation {
    SEND,
    RECEIVE,
    PEEK,
    DISCARD,
    TAKE_ERROR,
    SHUT_WRITING,
    SHUT_READING,
    CLOSE,
    ABORT,
};

static const char *const operation_names[] = {
    "send", "recv", "peek", "discard", "SO_ERROR", "SHUT_WR", "SHUT_RD", "close", "abort",
};

static const enum operation choices[] = {
    SEND,    SEND,       SEND, SEND,    RECEIVE,      RECEIVE,      RECEIVE, PEEK,
    DISCARD, TAKE_ERROR, SEND, RECEIVE, SHUT_WRITING, SHUT_READING, CLOSE,   ABORT,
};

#define OPEN_CHOICES 12

static struct side tested;
static struct side kernel;

static void find_calls(void)
{
#define X(name)         \
    tested.name = name; \
    kernel.name = libc_function(#name);
    COMPARED_CALLS(X)
#undef X
}

static void connect_kernel_side(void)
{
    static const int on = 1;
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    kernel.fds[0] = MUST(kernel.socket(address.any.sa_family, SOCK_STREAM, 0));
    MUST(kernel.connect(kernel.fds[0], &address.any, sizeof(address)));
    kernel.fds[1] = MUST(kernel.accept4(listener, NULL, NULL, 0));
    for (int i = 0; i < 2; i++)
        MUST(kernel.setsockopt(kernel.fds[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
    MUST(close(listener));
}

static void watch(struct side *side)
{
    for (int i = 0; i < 2; i++) {
        struct epoll_event event = {.events = ALL_EVENTS};

        side->sets[i] = MUST(side->epoll_create1(0));
        MUST(side->epoll_ctl(side->sets[i], EPOLL_CTL_ADD, side->fds[i], &event));
    }
}

static int count_of(const struct side *side, int end, unsigned long request)
{
    int count = 0;

    if (side->fds[end] >= 0)
        MUST(side->ioctl(side->fds[end], request, &count));
    return count;
}

/* All that an end shows without being changed: FIONREAD, then epoll's events, then poll's. */
static uint64_t view(const struct side *side, int end)
{
    struct pollfd polled = {side->fds[end], ALL_EVENTS, 0};
    struct epoll_event event = {0};

    if (polled.fd < 0)
        return 0;
    MUST(side->poll(&polled, 1, 0));
    MUST(side->epoll_wait(side->sets[end], &event, 1, 0));
    return (uint64_t)count_of(side, end, FIONREAD) << 32 | event.events << 16 | polled.revents;
}

static bool kernel_is_at_rest(int end)
{
    return count_of(&kernel, end, SIOCOUTQNSD) == 0 || view(&kernel, end) & POLLHUP;
}

static void await_agreement(void)
{
    const int64_t since = now_ms();

    AWAIT(kernel_is_at_rest(0) && kernel_is_at_rest(1));
    for (int end = 0; end < 2; end++) {
        uint64_t seen;

        while ((seen = view(&tested, end)) != view(&kernel, end) &&
               now_ms() - since < patience_ms())
            nap_ms(1);
        EQUAL(seen, view(&kernel, end));
    }
}

static ssize_t close_side(struct side *side, int end, bool abortive)
{
    const struct linger linger = {abortive, 0};
    const int fd = side->fds[end];

    side->fds[end] = -1;
    MUST(side->setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)));
    return side->close(fd);
}

static ssize_t attempt(struct side *side, int end, enum operation operation, size_t size)
{
    const int fd = side->fds[end];
    int error = 0;
    socklen_t length = sizeof(error);

    switch (operation) {
    case SEND:
        return side->send(fd, side->bytes, size, MSG_NOSIGNAL);
    case RECEIVE:
        return side->recv(fd, side->bytes, size, MSG_DONTWAIT);
    case PEEK:
        return side->recv(fd, side->bytes, size, MSG_DONTWAIT | MSG_PEEK);
    case DISCARD:
        return side->recv(fd, side->bytes, size, MSG_DONTWAIT | MSG_TRUNC);
    case TAKE_ERROR:
        MUST(side->getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length));
        return error;
    case SHUT_WRITING:
        return side->shutdown(fd, SHUT_WR);
    case SHUT_READING:
        return side->shutdown(fd, SHUT_RD);
    default:
        return close_side(side, end, operation == ABORT);
    }
}

/* The result, or else errno, negated. */
static ssize_t outcome(struct side *side, int end, enum operation operation, size_t size)
{
    const ssize_t result = attempt(side, end, operation, size);

    return result < 0 ? -errno : result;
}

static void compare(int end, enum operation operation, size_t size, struct end *source)
{
    next_bytes(source, kernel.bytes, size);
    next_bytes(source, tested.bytes, size);
    source->sent += size;

    const ssize_t wanted = outcome(&kernel, end, operation, size);

    EQUAL(outcome(&tested, end, operation, size), wanted);
    EQUAL(memcmp(tested.bytes, kernel.bytes, size), 0);
    await_agreement();
}

static void compare_one_connection(unsigned round)
{
    uint64_t state = options.seed << 20 | round;
    const struct pair p = warm_pair();
    char story[96] = "";

    tested.fds[0] = p.near->fd;
    tested.fds[1] = p.far->fd;
    connect_kernel_side();
    watch(&tested);
    watch(&kernel);
    for (int step = 0; step < ALL_STEPS; step++) {
        const size_t range = step < OPEN_STEPS ? OPEN_CHOICES : COUNT_OF(choices);
        const enum operation operation = choices[random_below(&state, range)];
        const int end = (int)random_below(&state, 2);
        const size_t size = random_size(&state, OUTSTANDING_MAX / 2);
        const size_t length = strlen(story);

        if (step == OPEN_STEPS) {
            settle(p.near);
            settle(p.far);
        }
        if (kernel.fds[end] < 0 ||
            (operation == SEND && count_of(&kernel, !end, FIONREAD) + size > OUTSTANDING_MAX))
            continue;
        if (operation >= SHUT_WRITING)
            (void)snprintf(story + length, sizeof(story) - length, " %s(%d)",
                           operation_names[operation], end);
        trying("round %u step %d, %s(%d) of %zu; so far%s", round, step, operation_names[operation],
               end, size, story);
        compare(end, operation, size, p.near);
    }
    for (int end = 0; end < 2; end++) {
        if (kernel.fds[end] >= 0)
            compare(end, CLOSE, 0, p.near);
        MUST(kernel.close(kernel.sets[end]));
        MUST(close(tested.sets[end]));
    }
}

CASE(calls_answer_as_the_kernels_do, 0)
{
    find_calls();
    for (unsigned round = 0; round < count_or(30); round++)
        compare_one_connection(round);
}

#define STREAM_SIZE (12 * MIB)

static ssize_t write_random_sizes(struct end *end, size_t seed)
{
    uint64_t state = seed;

    for (size_t left = STREAM_SIZE; left > 0;) {
        const size_t size = min_size(random_size(&state, 4 * MIB), left);
        const int flags = random_below(&state, 4) ? 0 : MSG_DONTWAIT;

        if (flags)
            await_event(end, POLLOUT);
        left -= MUST(send_once(end, size, flags));
    }
    shut(end, SHUT_WR);
    return 0;
}

static ssize_t read_random_sizes(struct end *end, size_t seed)
{
    static const int flags[] = {0, 0, 0, MSG_WAITALL, MSG_PEEK, MSG_TRUNC, MSG_DONTWAIT};
    const uint64_t start = end->received;
    uint64_t state = seed;

    for (ssize_t got = 1; got != 0;) {
        const int flag = flags[random_below(&state, COUNT_OF(flags))];

        if (flag == MSG_DONTWAIT)
            await_event(end, POLLIN);
        got = recv_once(end, random_size(&state, 2 * MIB), flag);
        CHECK(got >= 0 || (flag == MSG_DONTWAIT && was_withdrawn(got)));
    }
    EQUAL(end->received - start, STREAM_SIZE);
    return 0;
}

CASE(random_sizes_both_ways_at_once, THREADS)
{
    const struct pair p = warm_pair();
    struct call *calls[] = {
        start_call(write_random_sizes, p.near, 4 * options.seed),
        start_call(write_random_sizes, p.far, 4 * options.seed + 1),
        start_call(read_random_sizes, p.near, 4 * options.seed + 2),
        start_call(read_random_sizes, p.far, 4 * options.seed + 3),
    };

    for (size_t i = 0; i < COUNT_OF(calls); i++)
        join_call(calls[i]);
}
