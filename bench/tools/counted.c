/*
 * Ping-pong between the two ends of a shifted connection. Small messages stay in one thread, so
 * that nothing waits and counts repeat. callgrind collects within counted_messages(); for strace,
 * getppid() marks it.
 */
#include "bench/tools/tool.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define ARGUMENTS "ADDRESS BYTES ROUND_TRIPS"
#define SMALL 4096

static char request[1 << 20];
static char reply[sizeof request];
static int client;
static int server;

static void round_trip(size_t size)
{
    send_all(client, request, size);
    MUST(receive_all(server, reply, size));
    send_all(server, reply, size);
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
static void warm_up(size_t size)
{
    const uint64_t deadline = clock_now() + 30 * SECOND;

    for (int settled = 0; settled < 100; settled += !awaits_shift(client)) {
        MUST(clock_now() < deadline);
        round_trip(size);
        usleep(1000);
    }
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET};

    if (argc != 4 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
        usage(ARGUMENTS);

    const size_t size = min_size(strtoul(argv[2], NULL, 10), sizeof request);
    const long round_trips = strtol(argv[3], NULL, 10);
    const int listener = listen_at(&address, sizeof address);

    client = connect_to(listener);
    server = accept_from(listener);
    warm_up(min_size(size, 32));
    MUST(getppid() >= 0);
    if (size <= SMALL)
        counted_messages(size, round_trips);
    else
        large_messages(size, round_trips);
    MUST(getppid() >= 0);
    return 0;
}
