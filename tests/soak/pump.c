#include "tests/soak/pump.h"

#include "tests/conformance/conformance.h"

struct direction {
    size_t left;
    uint64_t state;
    bool may_end;
    bool ended;
};

/* One of each for a process, which holds one end. */
static struct direction out;
static struct direction in;
static bool found_eof;

static bool is_open(const struct direction *direction)
{
    return direction->left > 0 && !direction->ended;
}

/* False if the call would have blocked, or found the end. */
static bool account(struct direction *direction, ssize_t result)
{
    if (result > 0)
        direction->left -= result;
    if (result > 0 || errno == EINTR)
        return true;
    if (errno == EAGAIN)
        return false;
    if (!direction->may_end || (errno != ECONNRESET && errno != EPIPE))
        FAIL("%s with %zu bytes still to %s", strerrorname_np(errno), direction->left,
             direction == &in ? "receive" : "send");
    direction->ended = true;
    return false;
}

static size_t next_size(struct direction *direction)
{
    return min_size(random_size(&direction->state, MIB), direction->left);
}

static bool send_more(struct end *end, int flags)
{
    return account(&out, send_once(end, next_size(&out), flags | MSG_NOSIGNAL));
}

static bool receive_more(struct end *end, int flags)
{
    const ssize_t result = recv_once(end, next_size(&in), flags);

    if (result == 0) {
        found_eof = true;
        errno = EPIPE;
    }
    return account(&in, result);
}

static void pump_by_poll(struct end *end)
{
    while (is_open(&in) || is_open(&out)) {
        struct pollfd watched = {end->fd, is_open(&in) * POLLIN | is_open(&out) * POLLOUT, 0};

        CHECK(poll(&watched, 1, -1) == 1 || errno == EINTR);
        if (is_open(&in) && watched.revents & ~POLLOUT)
            receive_more(end, MSG_DONTWAIT);
        if (is_open(&out) && watched.revents & ~POLLIN)
            send_more(end, MSG_DONTWAIT);
    }
}

static void pump_by_edges(struct end *end)
{
    const int set = set_with(end->fd, EPOLLIN | EPOLLOUT | EPOLLET);

    while (is_open(&in) || is_open(&out)) {
        struct epoll_event event = {0};

        CHECK(epoll_wait(set, &event, 1, -1) == 1 || errno == EINTR);
        while (is_open(&in) && event.events & ~EPOLLOUT && receive_more(end, MSG_DONTWAIT))
            continue;
        while (is_open(&out) && event.events & ~EPOLLIN && send_more(end, MSG_DONTWAIT))
            continue;
    }
    MUST(close(set));
}

static ssize_t send_all(struct end *end, size_t unused)
{
    (void)unused;
    while (is_open(&out))
        send_more(end, 0);
    return 0;
}

static void pump_by_threads(struct end *end)
{
    struct call *writer = start_call(send_all, end, 0);

    while (is_open(&in))
        receive_more(end, 0);
    join_call(writer);
}

bool pump(struct end *end, const struct pumping *order)
{
    static void (*const styles[])(struct end *) = {pump_by_poll, pump_by_edges, pump_by_threads,
                                                   pump_by_threads};
    uint64_t state = order->seed;

    out = (struct direction){order->to_send, random_below(&state, UINT64_MAX), order->may_end, 0};
    in = (struct direction){order->to_receive, random_below(&state, UINT64_MAX), order->may_end, 0};
    found_eof = false;
    styles[random_below(&state, COUNT_OF(styles))](end);

    /* A write that fails has taken the socket's error, after which a read finds only the end. */
    if (found_eof && !out.ended && (int64_t)unread(end) > 0)
        FAIL("a clean end, %zu bytes short", unread(end));
    return !in.ended && !out.ended;
}
