/* Makes connections, and sets their options. */
#define IN_HARNESS
#include "tests/conformance/harness/stage.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

#define FIRST_OWN_PORT 10000
#define OWN_PORTS 20000

struct pair new_pair(void)
{
    const unsigned index = (stage->end_count += 2) - 2;
    struct end *ends = &stage->ends[index];

    CHECK(index < STAGE_ENDS);
    for (unsigned i = 0; i < 2; i++) {
        ends[i].fd = -1;
        ends[i].actor = -1;
        ends[i].shifts = 1;
        ends[i].sent = ends[1 - i].received = (index + i) * UINT64_C(7919);
    }
    return (struct pair){&ends[0], &ends[1]};
}

struct end *other_end(const struct end *end)
{
    return &stage->ends[(end - stage->ends) ^ 1];
}

int new_socket(int flags)
{
    return MUST(socket(options.address.any.sa_family, SOCK_STREAM | flags, 0));
}

int listen_at(union endpoint *address)
{
    const int listener = MUST(socket(address->any.sa_family, SOCK_STREAM, 0));
    socklen_t length = sizeof(*address);

    MUST(bind(listener, &address->any, length));
    MUST(listen(listener, 128));
    MUST(getsockname(listener, &address->any, &length));
    return listener;
}

/*
 * An RDMA meeting needs the connecting end's port to itself. The kernel shares ephemeral ports with
 * sockets in TIME_WAIT, of which hundreds of cases on one host leave many.
 */
static void take_own_port(int fd)
{
    union endpoint local = {0};
    socklen_t length = sizeof local;
    uint64_t state = (uint64_t)now_ms() * (uint64_t)gettid();

    MUST(getsockname(fd, &local.any, &length));
    if (local.v4.sin_port != 0)
        return;
    do
        local.v4.sin_port = htons((uint16_t)(FIRST_OWN_PORT + random_below(&state, OWN_PORTS)));
    while (bind(fd, &local.any, length) != 0 && errno == EADDRINUSE);
}

void connect_to(int fd, const union endpoint *address)
{
    if (options.carrier == CARRIER_RDMA)
        take_own_port(fd);
    MUST(connect(fd, &address->any, sizeof(*address)));
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

struct pair pair_at(int listener, const union endpoint *address)
{
    const struct pair p = new_pair();

    p.near->fd = new_socket(0);
    connect_to(p.near->fd, address);
    p.far->fd = MUST(accept(listener, NULL, NULL));
    return p;
}

struct pair cold_pair(void)
{
    const struct pair pair = new_pair();
    struct end *client = stage->swaps_roles ? pair.far : pair.near;
    struct end *server = other_end(client);
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    client->fd = new_socket(0);
    connect_to(client->fd, &address);
    server->fd = MUST(accept(listener, NULL, NULL));
    set_option(server->fd, IPPROTO_TCP, TCP_NODELAY, 1);
    MUST(close(listener));
    return pair;
}

struct pair warm_pair(void)
{
    const struct pair pair = cold_pair();

    warm_up(pair);
    return pair;
}

void set_option(int fd, int level, int name, int value)
{
    MUST(setsockopt(fd, level, name, &value, sizeof(value)));
}

int get_option(int fd, int level, int name)
{
    int value = -1;
    socklen_t length = sizeof(value);

    MUST(getsockopt(fd, level, name, &value, &length));
    return value;
}

void set_blocking(const struct end *end, bool blocking)
{
    MUST(fcntl(end->fd, F_SETFL, blocking ? 0 : O_NONBLOCK));
}

void set_timeout(const struct end *end, int name, int milliseconds)
{
    const struct timeval time = {milliseconds / 1000, milliseconds % 1000 * 1000L};

    MUST(setsockopt(end->fd, SOL_SOCKET, name, &time, sizeof(time)));
}

void set_linger(const struct end *end, int seconds)
{
    const struct linger linger = {1, seconds};

    MUST(setsockopt(end->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)));
}

int open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    if (!folder)
        FAIL("cannot list descriptors");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}
