/*
 * Shunt and a rival between two hosts, in short turns within one pair of processes.
 * That settles differences of a per cent, where whole runs of netperf differ by tens. "round-trips"
 * is netperf's TCP_RR against rsockets; "connections" is its TCP_CRR against libc's own calls.
 */
#include "base/record.h"
#include "bench/tools/tool.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ARGUMENTS "serve|ask round-trips|connections ADDRESS PORT TURNS (uses PORT and PORT + 1)"
#define MOST_TURNS 10000
#define ROUND_TRIPS_A_TURN 100
#define CONNECTIONS_A_TURN 4
#define MILLION 1000000

/* clang-format off */
#define CALLS(X) \
    X(socket) X(bind) X(listen) X(accept) X(connect) X(send) X(recv) X(close) X(getsockopt) \
    X(setsockopt)
/* clang-format on */

struct contender {
#define X(name) __typeof__(name) *(name);
    CALLS(X)
#undef X
    struct sockaddr_in address;
    int listener;
    int fd;
};

static struct contender shunt;
static struct contender rival;
static bool serves;

static void *look_up(void *library, const char *prefix, const char *name)
{
    char symbol[32];

    snprintf(symbol, sizeof symbol, "%s%s", prefix, name);

    void *const function = dlsym(library, symbol);

    MUST(function);
    return function;
}

static void prepare(struct contender *who, void *library, const char *prefix)
{
    const int on = 1;

#define X(name) who->name = (__typeof__(who->name))look_up(library, prefix, #name);
    CALLS(X)
#undef X
    if (!serves)
        return;
    who->listener = who->socket(AF_INET, SOCK_STREAM, 0);
    MUST(who->setsockopt(who->listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    MUST(who->bind(who->listener, (struct sockaddr *)&who->address, sizeof who->address) == 0);
    MUST(who->listen(who->listener, SOMAXCONN) == 0);
}

/* The client makes the calls that netperf does. */
static void open_connection(struct contender *who)
{
    const struct sockaddr_in anywhere = {.sin_family = AF_INET};
    struct sockaddr_in peer;
    socklen_t length = sizeof peer;
    int value = 1;

    if (serves) {
        who->fd = who->accept(who->listener, (struct sockaddr *)&peer, &length);
        return;
    }
    who->fd = who->socket(AF_INET, SOCK_STREAM, 0);
    length = sizeof value;
    MUST(who->setsockopt(who->fd, SOL_SOCKET, SO_REUSEADDR, &value, length) == 0);
    MUST(who->getsockopt(who->fd, SOL_SOCKET, SO_SNDBUF, &value, &length) == 0);
    MUST(who->getsockopt(who->fd, SOL_SOCKET, SO_RCVBUF, &value, &length) == 0);
    MUST(who->bind(who->fd, (const struct sockaddr *)&anywhere, sizeof anywhere) == 0);
    MUST(who->connect(who->fd, (struct sockaddr *)&who->address, sizeof who->address) == 0);
}

/* Returns the byte that the client sent. */
static char round_trip(const struct contender *who, char byte)
{
    MUST(serves || who->send(who->fd, &byte, 1, 0) == 1);
    MUST(who->recv(who->fd, &byte, 1, 0) == 1);
    MUST(!serves || who->send(who->fd, &byte, 1, 0) == 1);
    return byte;
}

static void round_trips(struct contender *who)
{
    for (int i = 0; i < ROUND_TRIPS_A_TURN; i++)
        round_trip(who, 0);
}

static void connections(struct contender *who)
{
    char byte;

    for (int i = 0; i < CONNECTIONS_A_TURN; i++) {
        open_connection(who);
        round_trip(who, 0);
        MUST(serves || who->recv(who->fd, &byte, 1, 0) == 0);
        MUST(who->close(who->fd) == 0);
    }
}

static struct record record_of_shunt(void)
{
    struct record record;
    socklen_t length = sizeof record;

    MUST(getsockopt(shunt.fd, SOL_SHUNT, SHUNT_RECORD, &record, &length) == 0);
    return record;
}

/* Prints the median of Shunt's speed over the rival's in the turn before. */
static void compare(void (*turn)(struct contender *who), size_t turns)
{
    static uint64_t ratios[MOST_TURNS];

    for (size_t i = 0; i < turns; i++) {
        const uint64_t start = clock_now();

        turn(&rival);

        const uint64_t middle = clock_now();

        turn(&shunt);
        ratios[i] = (middle - start) * MILLION / (clock_now() - middle);
    }
    printf("ratio=%f\n", (double)percentile(ratios, turns, 50) / MILLION);
}

static void compare_round_trips(size_t turns)
{
    const uint64_t deadline = clock_now() + 30 * SECOND;

    open_connection(&rival);
    open_connection(&shunt);
    while (round_trip(&shunt, (char)(!serves && awaits_shift(shunt.fd))))
        MUST(clock_now() < deadline);

    const struct record before = record_of_shunt();

    compare(round_trips, turns);
    MUST(record_of_shunt().sent[PATH_BCOPY] >=
         before.sent[PATH_BCOPY] + turns * ROUND_TRIPS_A_TURN);
}

static void compare_connections(size_t turns)
{
    compare(connections, turns);
    open_connection(&shunt);
    round_trip(&shunt, 0);
    MUST(record_of_shunt().sent[PATH_TCP] == 1);
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET};

    if (argc != 6 || inet_pton(AF_INET, argv[3], &address.sin_addr) != 1)
        usage(ARGUMENTS);

    const bool keeps_connection = strcmp(argv[2], "round-trips") == 0;
    const uint16_t port = (uint16_t)strtoul(argv[4], NULL, 10);
    const size_t turns = min_size(strtoul(argv[5], NULL, 10), MOST_TURNS);
    void *const library = dlopen(keeps_connection ? "librdmacm.so.1" : LIBC_SO, RTLD_NOW);

    MUST(library && turns > 0);
    serves = strcmp(argv[1], "serve") == 0;
    shunt.address = rival.address = address;
    shunt.address.sin_port = htons(port);
    rival.address.sin_port = htons(port + 1);
    prepare(&rival, library, keeps_connection ? "r" : "");
    prepare(&shunt, RTLD_DEFAULT, "");
    (keeps_connection ? compare_round_trips : compare_connections)(turns);
    return 0;
}
