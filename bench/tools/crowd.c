/*
 * An echo server and its client, each with all its connections in one epoll set. Every busy
 * connection has one message under way; the idle ones were busy once, and so have shifted.
 * The machine drifts in speed, so they take short turns with a few connections to another server.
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
#define FEW 10
#define TURNS 11
#define PARTS 1000000

/* Of a turn. It wakes the server and the connections, and is not counted. */
#define LEAD_IN 0.25

struct crowd {
    int listener;
    pid_t server;
    int set;
    int first; /* pays for what a process needs only once */
    int *fds;
    size_t busy;
};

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

static double nanoseconds_a_message(const struct crowd *crowd, double seconds)
{
    const uint64_t start = clock_now();
    const uint64_t end = start + (uint64_t)(seconds * (double)SECOND);
    size_t busy = crowd->busy;
    uint64_t messages = 0;

    for (size_t i = 0; i < busy; i++)
        send_all(crowd->fds[i], message, sizeof message);
    while (busy > 0) {
        const int count = epoll_wait(crowd->set, events, EVENTS_AT_ONCE, -1);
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

static struct crowd start_server(size_t busy)
{
    const int listener = listen_anywhere(AF_INET);
    const pid_t server = fork_partner();

    if (server == 0) {
        serve(listener);
        exit(0);
    }
    return (struct crowd){.listener = listener, .server = server, .busy = busy};
}

/* Returns the KiB that a connection takes. */
static double gather(struct crowd *crowd, size_t idle)
{
    const size_t count = crowd->busy + idle;

    crowd->set = epoll_create1(0);
    crowd->fds = calloc(count, sizeof *crowd->fds);
    MUST(crowd->fds);
    open_connections(crowd->listener, crowd->set, &crowd->first, 1);

    const long before = kibibytes_of(getpid()) + kibibytes_of(crowd->server);

    open_connections(crowd->listener, crowd->set, crowd->fds, count);
    return (double)(kibibytes_of(getpid()) + kibibytes_of(crowd->server) - before) / (double)count;
}

static void disperse(const struct crowd *crowd)
{
    MUST(shutdown(crowd->first, SHUT_WR) == 0);
    await_partner(crowd->server);
    free(crowd->fds);
}

static double take_turn(const struct crowd *crowd, double seconds)
{
    nanoseconds_a_message(crowd, seconds * LEAD_IN);
    return nanoseconds_a_message(crowd, seconds);
}

/* Prints the crowd's time over all its turns, and the median of its time over the turn before. */
static void compare(const struct crowd *few, const struct crowd *crowd, double seconds)
{
    uint64_t ratios[TURNS];
    double rate = 0;

    for (size_t turn = 0; turn < TURNS; turn++) {
        const double with_few = take_turn(few, seconds / TURNS);
        const double with_crowd = take_turn(crowd, seconds / TURNS);

        ratios[turn] = (uint64_t)(PARTS * with_crowd / with_few);
        rate += 1 / with_crowd / TURNS;
    }
    printf("ns=%f\nover_few=%f\n", 1 / rate, (double)percentile(ratios, TURNS, 50) / PARTS);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        usage(ARGUMENTS);

    const size_t busy = strtoul(argv[1], NULL, 10);

    if (busy == 0)
        usage(ARGUMENTS);

    struct crowd few = start_server(FEW);
    struct crowd crowd = start_server(busy);

    gather(&few, 0);

    const double kibibytes = gather(&crowd, strtoul(argv[2], NULL, 10));

    compare(&few, &crowd, strtod(argv[3], NULL));
    printf("kibibytes=%f\n", kibibytes);
    disperse(&crowd);
    disperse(&few);
    return 0;
}
