/*
 * An echo server and its client, each with all its connections in one epoll set. Every busy
 * connection has one message under way; the idle ones were busy once, and so have shifted.
 */
#include "bench/tools/tool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define ARGUMENTS "BUSY IDLE SECONDS"
#define EVENTS_AT_ONCE 256
#define MEETINGS_AT_ONCE 16
#define WARM_UP_ROUNDS 20

static char message[64];
static struct epoll_event events[EVENTS_AT_ONCE];

static int watch(int set, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};

    MUST(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0);
    return fd;
}

/* Until the first connection ends. */
static void serve(int listener)
{
    const int set = epoll_create1(0);

    watch(set, listener);
    for (;;) {
        const int count = epoll_wait(set, events, EVENTS_AT_ONCE, -1);

        for (int i = 0; i < count; i++) {
            const int fd = events[i].data.fd;

            if (fd == listener)
                watch(set, accept_from(listener));
            else if (receive_all(fd, message, sizeof message))
                send_all(fd, message, sizeof message);
            else
                return;
        }
    }
}

static void warm_up(const int *fds, size_t count)
{
    const uint64_t deadline = clock_now() + 30 * SECOND;
    bool waiting = true;

    for (int round = 0; waiting || round < WARM_UP_ROUNDS; round++) {
        MUST(clock_now() < deadline);
        waiting = false;
        for (size_t i = 0; i < count; i++)
            send_all(fds[i], message, sizeof message);
        for (size_t i = 0; i < count; i++) {
            MUST(receive_all(fds[i], message, sizeof message));
            waiting |= awaits_shift(fds[i]);
        }
    }
}

static void open_connections(int listener, int set, int *fds, size_t count)
{
    for (size_t done = 0; done < count; done += MEETINGS_AT_ONCE) {
        const size_t batch = min_size(count - done, MEETINGS_AT_ONCE);

        for (size_t i = 0; i < batch; i++)
            fds[done + i] = watch(set, connect_to(listener));
        warm_up(fds + done, batch);
    }
}

static double nanoseconds_a_message(int set, const int *fds, size_t busy, double seconds)
{
    const uint64_t start = clock_now();
    const uint64_t end = start + (uint64_t)(seconds * (double)SECOND);
    uint64_t messages = 0;

    for (size_t i = 0; i < busy; i++)
        send_all(fds[i], message, sizeof message);
    while (busy > 0) {
        const int count = epoll_wait(set, events, EVENTS_AT_ONCE, -1);
        const bool goes_on = clock_now() < end;

        for (int i = 0; i < count; i++, messages++) {
            MUST(receive_all(events[i].data.fd, message, sizeof message));
            if (goes_on)
                send_all(events[i].data.fd, message, sizeof message);
            else
                busy--;
        }
    }
    return (double)(clock_now() - start) / (double)messages;
}

/* Anonymous and shared pages, the latter divided among those who map them. */
static long kibibytes_of(pid_t process)
{
    char text[128];
    long total = 0;

    snprintf(text, sizeof text, "/proc/%d/smaps_rollup", process);

    FILE *const file = fopen(text, "re");

    MUST(file);
    while (fgets(text, sizeof text, file))
        if (strstr(text, "Pss_Anon:") || strstr(text, "Pss_Shmem:"))
            total += strtol(strchr(text, ':') + 1, NULL, 10);
    fclose(file);
    return total;
}

static void measure(int listener, pid_t server, size_t busy, size_t idle, double seconds)
{
    const int set = epoll_create1(0);
    int *const fds = calloc(busy + idle, sizeof *fds);
    int first;

    /* The first connection pays for what a process needs only once. */
    MUST(fds);
    open_connections(listener, set, &first, 1);

    const long before = kibibytes_of(getpid()) + kibibytes_of(server);

    open_connections(listener, set, fds, busy + idle);
    printf("ns=%f\n", nanoseconds_a_message(set, fds, busy, seconds));
    printf("kibibytes=%f\n", (double)(kibibytes_of(getpid()) + kibibytes_of(server) - before) /
                                 (double)(busy + idle));
    MUST(shutdown(first, SHUT_WR) == 0);
    free(fds);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        usage(ARGUMENTS);

    const size_t busy = strtoul(argv[1], NULL, 10);

    if (busy == 0)
        usage(ARGUMENTS);

    const int listener = listen_anywhere(AF_INET);
    const pid_t server = fork_partner();

    if (server == 0) {
        serve(listener);
        return 0;
    }
    measure(listener, server, busy, strtoul(argv[2], NULL, 10), strtod(argv[3], NULL));
    await_partner(server);
    return 0;
}
