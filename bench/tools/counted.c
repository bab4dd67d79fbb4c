/*
 * Ping-pong between the two ends of a shifted connection. Small messages stay in one thread, so
 * that nothing waits and counts repeat. callgrind collects within counted_messages(); for strace,
 * getppid() marks it. With `idle`, each message is awaited in an epoll set that also holds so many
 * shifted connections on which nothing happens. With `busy`, so many take a round trip each in
 * turn.
 */
#include "bench/tools/tool.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#define ARGUMENTS "ADDRESS BYTES ROUND_TRIPS [idle|busy COUNT]"
#define SMALL 4096
#define MOST_BUSY 10000
#define HANDSHAKES_AT_ONCE 16

static char request[1 << 20];
static char reply[sizeof request];
static int client;
static int server;
static int set = -1;
static int busy[MOST_BUSY][2];
static size_t busy_count;
static _Atomic uint64_t stopped_at;

/*
 * Under valgrind, this takes the place of libc's. All is so slow there that a busy connection would
 * fall idle between two of its messages, so the clock stands still while they are counted.
 */
#define VALGRIND_CLOCK I_REPLACE_SONAME_FNNAME_ZU(libcZdsoZa, clock_gettime)

int VALGRIND_CLOCK(clockid_t clock, struct timespec *now);

int VALGRIND_CLOCK(clockid_t clock, struct timespec *now)
{
    const uint64_t time = stopped_at;

    if (time == 0 || clock != CLOCK_MONOTONIC)
        return (int)syscall(SYS_clock_gettime, clock, now);
    *now = (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND)};
    return 0;
}

static void watch(int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};

    MUST(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0);
}

static void await_message(int fd)
{
    struct epoll_event event;

    MUST(set < 0 || (epoll_wait(set, &event, 1, -1) == 1 && event.data.fd == fd));
}

static void round_trip(size_t size)
{
    send_all(client, request, size);
    await_message(server);
    MUST(receive_all(server, reply, size));
    send_all(server, reply, size);
    await_message(client);
    MUST(receive_all(client, request, size));
}

static void choose(size_t index)
{
    client = busy[index % busy_count][0];
    server = busy[index % busy_count][1];
}

__attribute__((noinline)) void counted_messages(size_t size, long round_trips);

void counted_messages(size_t size, long round_trips)
{
    for (long i = 0; i < round_trips; i++) {
        choose((size_t)i);
        round_trip(size);
    }
}

static void *echo(void *size)
{
    while (receive_all(server, reply, *(size_t *)size))
        send_all(server, reply, *(size_t *)size);
    return NULL;
}

static void large_messages(size_t size, long round_trips)
{
    pthread_t thread;

    MUST(pthread_create(&thread, NULL, echo, &size) == 0);
    for (long i = 0; i < round_trips; i++) {
        send_all(client, request, size);
        MUST(receive_all(client, request, size));
    }
    MUST(shutdown(client, SHUT_WR) == 0 && pthread_join(thread, NULL) == 0);
}

/* The pauses leave the service thread its turns under valgrind, which runs one at a time. */
static void warm_up(size_t size, int settled_rounds)
{
    const uint64_t deadline = clock_now() + 30 * SECOND;

    for (int settled = 0; settled < settled_rounds; settled += !awaits_shift(client)) {
        MUST(clock_now() < deadline);
        round_trip(size);
        usleep(1000);
    }
}

static void open_connection(int listener)
{
    client = connect_to(listener);
    server = accept_from(listener);
    if (set >= 0) {
        watch(client);
        watch(server);
    }
}

static void open_idle_connections(int listener, long count)
{
    set = epoll_create1(0);
    for (long i = 0; i < count; i++) {
        open_connection(listener);
        warm_up(1, 1);
    }
}

static void open_busy_connections(int listener, size_t count)
{
    for (size_t shifted = 0; shifted < count; shifted++) {
        for (; busy_count < min_size(count, shifted + HANDSHAKES_AT_ONCE); busy_count++) {
            open_connection(listener);
            round_trip(1);
            busy[busy_count][0] = client;
            busy[busy_count][1] = server;
        }
        choose(shifted);
        if (awaits_shift(client))
            warm_up(1, 1);
    }
}

static void small_messages(size_t size, long round_trips)
{
    stopped_at = clock_now();
    for (size_t i = 0; i < 2 * busy_count; i++) {
        choose(i);
        round_trip(size);
    }
    MUST(getppid() >= 0);
    counted_messages(size, round_trips);
    MUST(getppid() >= 0);
    stopped_at = 0;
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET};

    if ((argc != 4 && argc != 6) || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
        usage(ARGUMENTS);

    const size_t size = min_size(strtoul(argv[2], NULL, 10), sizeof request);
    const long round_trips = strtol(argv[3], NULL, 10);
    const int listener = listen_at(&address, sizeof address);
    const bool has_idle = argc == 6 && strcmp(argv[4], "idle") == 0;
    const long count = argc == 6 ? strtol(argv[5], NULL, 10) : 1;

    if (count < 1 || count > MOST_BUSY || (argc == 6 && !has_idle && strcmp(argv[4], "busy") != 0))
        usage(ARGUMENTS);
    if (has_idle)
        open_idle_connections(listener, count);
    open_busy_connections(listener, has_idle ? 1 : (size_t)count);
    warm_up(min_size(size, 32), 100);
    (size <= SMALL ? small_messages : large_messages)(size, round_trips);
    return 0;
}
