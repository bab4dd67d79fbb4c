/*
 * Ping-pong between the two ends of a shifted connection. Small messages stay in one thread, so
 * that nothing waits and counts repeat. callgrind collects within counted_messages(); for strace,
 * getppid() marks it. With IDLE, each message is awaited in an epoll set that also holds so many
 * shifted connections on which nothing happens.
 */
#include "bench/tools/tool.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define ARGUMENTS "ADDRESS BYTES ROUND_TRIPS [IDLE]"
#define SMALL 4096

static char request[1 << 20];
static char reply[sizeof request];
static int client;
static int server;
static int set = -1;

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

__attribute__((noinline)) void counted_messages(size_t size, long round_trips);

void counted_messages(size_t size, long round_trips)
{
    for (long i = 0; i < round_trips; i++)
        round_trip(size);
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

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET};

    if (argc < 4 || argc > 5 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
        usage(ARGUMENTS);

    const size_t size = min_size(strtoul(argv[2], NULL, 10), sizeof request);
    const long round_trips = strtol(argv[3], NULL, 10);
    const int listener = listen_at(&address, sizeof address);

    if (argc == 5)
        open_idle_connections(listener, strtol(argv[4], NULL, 10));
    open_connection(listener);
    warm_up(min_size(size, 32), 100);
    MUST(getppid() >= 0);
    if (size <= SMALL)
        counted_messages(size, round_trips);
    else
        large_messages(size, round_trips);
    MUST(getppid() >= 0);
    return 0;
}
