/* Brings a socket under test and its twin into one state, and says what they show. */
#include "tests/conformance/arguments/arguments.h"

struct twin tested_twin;
struct twin kernel_twin;
union endpoint listening_address;

static enum state current;
static struct pair pair; /* the ends under test, if they are connected */

void prepare_twins(void)
{
#define X(name)              \
    tested_twin.name = name; \
    kernel_twin.name = libc_function(#name);
    TWIN_CALLS(X)
#undef X
    listening_address = options.address;
    listen_at(&listening_address);
}

static void set_number(const struct twin *twin, int fd, int level, int name, int value)
{
    MUST(twin->setsockopt(fd, level, name, &value, sizeof(value)));
}

static void await_input(const struct twin *twin, int fd, short event)
{
    struct pollfd polled = {fd, event, 0};

    EQUAL(twin->poll(&polled, 1, patience_ms()), 1);
}

/* Opened anew, so that one descriptor reads and writes. */
static int two_way_pipe(void)
{
    int ends[2];
    char path[32];

    MUST(pipe(ends));
    (void)snprintf(path, sizeof(path), "/proc/self/fd/%d", ends[0]);

    const int fd = MUST(open(path, O_RDWR));

    MUST(close(ends[0]));
    MUST(close(ends[1]));
    return fd;
}

static void make_sockets(struct twin *twin, enum state state)
{
    union endpoint address = options.address;
    socklen_t length = sizeof(address);

    twin->fd =
        state == PIPE ? two_way_pipe() : MUST(twin->socket(address.any.sa_family, SOCK_STREAM, 0));
    twin->peer = -1;
    if (state < LISTENING)
        return;
    MUST(bind(twin->fd, &address.any, length));
    MUST(listen(twin->fd, 1));
    MUST(getsockname(twin->fd, &address.any, &length));
    twin->peer = MUST(twin->socket(address.any.sa_family, SOCK_STREAM, 0));
    MUST(twin->connect(twin->peer, &address.any, length));
    await_input(twin, twin->fd, POLLIN);
    if (state == LISTENING)
        return;

    const int listener = twin->fd;

    twin->fd = MUST(twin->accept4(listener, NULL, NULL, 0));
    MUST(twin->close(listener));
    set_number(twin, twin->fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_number(twin, twin->peer, IPPROTO_TCP, TCP_NODELAY, 1);
}

int unread_by(const struct twin *twin)
{
    int count = 0;

    return twin->ioctl(twin->fd, FIONREAD, &count) == 0 ? count : -errno;
}

static void enter_state(struct twin *twin, enum state state)
{
    struct epoll_event event = {.events = ALL_EVENTS, .data.u64 = 7};

    twin->set = MUST(twin->epoll_create1(0));
    twin->empty_set = MUST(twin->epoll_create1(0));
    MUST(twin->epoll_ctl(twin->set, EPOLL_CTL_ADD, twin->fd, &event));
    MUST(twin->fcntl(twin->fd, F_SETFL, state == BLOCKING ? 0 : O_NONBLOCK));
    if (state != PIPE)
        set_number(twin, twin->fd, SOL_SOCKET, SO_SNDBUF, 64 * KIB);
    if (is_loaded(state)) {
        reset_memory();
        EQUAL(twin->write(state == PIPE ? twin->fd : twin->peer, memory->data + 1, LOAD), LOAD);
        AWAIT(unread_by(twin) == LOAD);
    }
    if (state == SHUT) {
        MUST(twin->shutdown(twin->fd, SHUT_WR));
        await_input(twin, twin->peer, POLLRDHUP);
    }
    if (state == ENDED) {
        MUST(twin->shutdown(twin->peer, SHUT_WR));
        await_input(twin, twin->fd, POLLRDHUP);
    }
}

void open_twins(enum state state)
{
    current = state;
    if (state >= COLD) {
        pair = state == COLD ? cold_pair() : warm_pair();
        pair.near->settled = pair.far->settled = true;
        tested_twin.fd = pair.near->fd;
        tested_twin.peer = pair.far->fd;
    } else {
        make_sockets(&tested_twin, state);
    }
    make_sockets(&kernel_twin, state);
    enter_state(&tested_twin, state);
    enter_state(&kernel_twin, state);
}

bool twins_keep_link(void)
{
    struct record record;
    socklen_t length = sizeof(record);

    if (current == PIPE || !on_link())
        return true;
    /* Shunt has given up the whole process, so the other trials need a new one. */
    if (getsockopt(tested_twin.fd, SOL_SHUNT, SHUNT_RECORD, &record, &length) != 0)
        _exit(1);
    return record.shifts <= 1 &&
           (record.reason == REASON_NONE || (current < SHIFTED && record.reason == REASON_SHORT));
}

/* Makes a connection of the socket under test, or through it. */
static void connect_pair(void)
{
    const bool listens = current == LISTENING;
    union endpoint address = options.address;
    socklen_t length = sizeof(address);
    const int listener = listens ? tested_twin.fd : listen_at(&address);

    MUST(getsockname(listener, &address.any, &length));
    for (int waiting; listens && (waiting = accept(listener, NULL, NULL)) >= 0;)
        MUST(close(waiting));
    pair = new_pair();
    pair.near->settled = pair.far->settled = true;
    pair.near->fd = listens ? new_socket(0) : tested_twin.fd;
    set_blocking(pair.near, true);
    connect_to(pair.near->fd, &address);
    await_input(&tested_twin, listener, POLLIN);
    pair.far->fd = MUST(accept(listener, NULL, NULL));
    set_option(pair.far->fd, IPPROTO_TCP, TCP_NODELAY, 1);
    MUST(close(listener));
    if (tested_twin.peer >= 0)
        MUST(close(tested_twin.peer));
    tested_twin.fd = listens ? pair.far->fd : pair.near->fd;
    tested_twin.peer = listens ? pair.near->fd : pair.far->fd;
}

bool twins_take_link(void)
{
    char bytes[LOAD];

    if (current == PIPE || !on_link())
        return true;
    if (current < COLD)
        connect_pair();
    if (current < SHIFTED) {
        (void)recv(tested_twin.fd, bytes, sizeof(bytes), MSG_DONTWAIT);
        set_blocking(pair.near, true);
        set_blocking(pair.far, true);
        set_timeout(pair.near, SO_RCVTIMEO, 0);
        set_timeout(pair.far, SO_RCVTIMEO, 0);
        exchange(pair);
        if (!twins_keep_link())
            return false;
        warm_up(pair);
    }
    expect_link(pair.near);
    expect_link(pair.far);
    return true;
}

/* With a reset, so that thousands of connections leave no port in TIME_WAIT. */
static void close_twin(const struct twin *twin)
{
    static const struct linger abortive = {1, 0};

    MUST(twin->close(twin->set));
    MUST(twin->close(twin->empty_set));
    if (twin->peer >= 0) {
        MUST(twin->setsockopt(twin->peer, SOL_SOCKET, SO_LINGER, &abortive, sizeof(abortive)));
        MUST(twin->close(twin->peer));
    }
    MUST(twin->close(twin->fd));
}

void close_twins(void)
{
    close_twin(&tested_twin);
    close_twin(&kernel_twin);
}

static unsigned events_in(const struct twin *twin, int set)
{
    struct epoll_event event = {0};

    MUST(twin->epoll_wait(set, &event, 1, 0));
    return event.events;
}

void describe_socket(const struct twin *twin, char *text, size_t size)
{
    struct pollfd polled = {twin->fd, ALL_EVENTS, 0};
    struct linger linger = {0};
    socklen_t length = sizeof(linger);

    MUST(twin->poll(&polled, 1, 0));
    if (current != PIPE)
        MUST(twin->getsockopt(twin->fd, SOL_SOCKET, SO_LINGER, &linger, &length));
    (void)snprintf(text, size, "%d unread, poll %#x, epoll %#x and %#x, flags %#x, linger %d",
                   unread_by(twin), polled.revents, events_in(twin, twin->set),
                   events_in(twin, twin->empty_set), twin->fcntl(twin->fd, F_GETFL),
                   linger.l_onoff ? linger.l_linger : -1);
}

/* A call has sent all that comes before this, so no clock need say that there is no more. */
static const char marker[] = "\377the end\377";

/* Gives how much arrived before the marker, or before the end if the socket takes no marker. */
static long read_to_marker(const struct twin *twin, char *bytes, size_t room, int *error)
{
    size_t marked = 0;
    size_t total = 0;

    while (total < sizeof(marker) ||
           memcmp(bytes + total - sizeof(marker), marker, sizeof(marker)) != 0) {
        if (marked < sizeof(marker) && !*error) {
            const ssize_t count = twin->send(twin->fd, marker + marked, sizeof(marker) - marked,
                                             MSG_DONTWAIT | MSG_NOSIGNAL);

            marked += count > 0 ? count : 0;
            *error = count < 0 && errno != EAGAIN ? errno : 0;
        }

        const bool more_is_due = marked == sizeof(marker) || *error;
        const ssize_t count =
            twin->recv(twin->peer, bytes + total, room - total, more_is_due ? 0 : MSG_DONTWAIT);

        if (count == 0 || (count < 0 && errno != EAGAIN))
            return (long)total;
        total += count > 0 ? count : 0;
    }
    return (long)(total - sizeof(marker));
}

void describe_arrival(const struct twin *twin, long sent, char *text, size_t size)
{
    static char bytes[FLOOD];
    int error = 0;
    const long total = read_to_marker(twin, bytes, sizeof(bytes), &error);
    const long shallow = (long)min_size(total, SHALLOW);

    (void)snprintf(text, size, ", the peer gets %ld%s bytes (%x)%s%s", shallow,
                   sent > SHALLOW && labs(total - sent) > 1 ? " miscounted" : "",
                   digest_of(0, bytes, shallow), error ? ", then send gives " : "",
                   error ? strerrorname_np(error) : "");
}
