/*
 * An echo server and its client, each with all its connections in one epoll set. Every busy
 * connection has one message under way; the idle ones were busy once, and so have shifted.
 * The machine drifts in speed, so they take short turns with a few connections to another server.
 *
 * `together` instead makes all connections busy at once, with no warm-up, and prints the CPU of a
 * message and the share that has shifted. `rest` sends 4 MiB over each connection, lets them idle,
 * and prints what one of them then costs.
 *
 * `serve` and `ask` are the two ends on two hosts. Once all connections are on RDMA, or no more are
 * getting there, it prints their requests a second, RDMA's share of the bytes, how many are on it,
 * and what is pinned. `fork` is a server with a process for each connection, which runs until
 * killed.
 */
#include "base/record.h"
#include "bench/tools/tool.h"

#include <arpa/inet.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define ARGUMENTS                                                                                 \
    "BUSY IDLE SECONDS | together COUNT ROUNDS | rest COUNT SECONDS | serve|fork ADDRESS PORT | " \
    "ask ADDRESS PORT COUNT SECONDS"
#define EVENTS_AT_ONCE 256
#define MEETINGS_AT_ONCE 16
#define WARM_UP_ROUNDS 20
#define PATIENCE (40 * SECOND)
#define FEW 10
#define TURNS 11
#define PARTS 1000000
#define TRANSFER ((size_t)4 << 20)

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

/* The server answers whatever ends in a zero, as a message does and bulk does not. */
static char message[64];
static char bulk[128 * 1024];
static struct epoll_event events[EVENTS_AT_ONCE];

static int watch(int set, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};

    MUST(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0);
    return fd;
}

static bool answer(int fd)
{
    const ssize_t got = recv(fd, bulk, sizeof bulk, 0);

    MUST(got >= 0);
    if (got > 0 && bulk[got - 1] == 0)
        send_all(fd, message, sizeof message);
    return got > 0;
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
            else if (!answer(fd))
                return;
        }
    }
}

static void serve_by_forking(int listener)
{
    MUST(signal(SIGCHLD, SIG_IGN) != SIG_ERR);
    for (;;) {
        const int fd = accept_from(listener);

        if (fork_partner() == 0) {
            MUST(close(listener) == 0);
            while (answer(fd))
                continue;
            exit(0);
        }
        MUST(close(fd) == 0);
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

static double sum_in(pid_t process, const char *file, const char *label)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", process, file);
    return sum_in_file(path, label);
}

/* Anonymous and shared pages, the latter divided among those who map them. */
static double kibibytes_of(pid_t process)
{
    return sum_in(process, "smaps_rollup", "Pss_Anon:") +
           sum_in(process, "smaps_rollup", "Pss_Shmem:");
}

static double address_space_of(pid_t process)
{
    return sum_in(process, "status", "VmSize:");
}

static double mappings_of(pid_t process)
{
    return sum_in(process, "smaps", "MMUPageSize:") / (getpagesize() / 1024.0);
}

static double descriptors_of(pid_t process)
{
    char pattern[64];
    glob_t found;

    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", process);
    MUST(glob(pattern, GLOB_NOSORT, NULL, &found) == 0);

    const size_t count = found.gl_pathc;

    globfree(&found);
    return (double)count;
}

static struct crowd start_server(size_t busy)
{
    const int listener = listen_anywhere(AF_INET);
    const pid_t server = fork_partner();

    if (server == 0) {
        /* Or the first transfer would charge it to the connections. */
        memset(bulk, 'x', sizeof bulk);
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

    const double before = kibibytes_of(getpid()) + kibibytes_of(crowd->server);

    open_connections(crowd->listener, crowd->set, crowd->fds, count);
    return (kibibytes_of(getpid()) + kibibytes_of(crowd->server) - before) / (double)count;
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

static void ask_all(const struct crowd *crowd)
{
    for (size_t i = 0; i < crowd->busy; i++)
        send_all(crowd->fds[i], message, sizeof message);
    for (size_t left = crowd->busy; left > 0;)
        for (int i = epoll_wait(crowd->set, events, EVENTS_AT_ONCE, -1); i-- > 0; left--)
            MUST(receive_all(events[i].data.fd, message, sizeof message));
}

static void print_shifted(const struct crowd *crowd)
{
    double shifted = 0;

    for (size_t i = 0; i < crowd->busy; i++)
        shifted += is_on_shared_memory(crowd->fds[i]);
    printf("shifted=%f\n", shifted / (double)crowd->busy);
}

static void together(size_t count, size_t rounds)
{
    struct crowd crowd = start_server(count);

    crowd.set = epoll_create1(0);
    crowd.fds = calloc(count, sizeof *crowd.fds);
    MUST(crowd.fds);
    for (size_t i = 0; i < count; i++)
        crowd.fds[i] = watch(crowd.set, connect_to(crowd.listener));
    crowd.first = crowd.fds[0];

    const double before = cpu_nanoseconds(0) + cpu_nanoseconds(crowd.server);

    for (size_t round = 0; round < rounds; round++)
        ask_all(&crowd);
    printf("cpu_ns=%f ", (cpu_nanoseconds(0) + cpu_nanoseconds(crowd.server) - before) /
                             (double)(count * rounds));
    print_shifted(&crowd);
    disperse(&crowd);
}

/* Of both processes together. */
static void rest(size_t count, double seconds)
{
    static const struct {
        const char *name;
        double (*of)(pid_t process);
    } costs[] = {{"memory", kibibytes_of},
                 {"descriptors", descriptors_of},
                 {"mappings", mappings_of},
                 {"address_kibibytes", address_space_of}};
    double before[sizeof costs / sizeof *costs];
    struct crowd crowd = start_server(count);

    memset(bulk, 'x', sizeof bulk);
    crowd.set = epoll_create1(0);
    crowd.fds = calloc(count, sizeof *crowd.fds);
    MUST(crowd.fds);
    open_connections(crowd.listener, crowd.set, &crowd.first, 1);
    for (size_t i = 0; i < sizeof costs / sizeof *costs; i++)
        before[i] = costs[i].of(getpid()) + costs[i].of(crowd.server);
    open_connections(crowd.listener, crowd.set, crowd.fds, count);
    for (size_t i = 0; i < count; i++)
        for (size_t sent = 0; sent < TRANSFER; sent += sizeof bulk)
            send_all(crowd.fds[i], bulk, sizeof bulk);
    ask_all(&crowd);
    print_shifted(&crowd);
    MUST(epoll_wait(crowd.set, events, 1, (int)(seconds * 1000)) == 0);
    for (size_t i = 0; i < sizeof costs / sizeof *costs; i++)
        printf("%s=%f\n", costs[i].name,
               (costs[i].of(getpid()) + costs[i].of(crowd.server) - before[i]) / (double)count);
    disperse(&crowd);
}

struct tally {
    double bytes, rdma_bytes;
    size_t on_rdma;
};

/* All 0 without Shunt. */
static struct tally tally_of(const struct crowd *crowd)
{
    struct tally tally = {0};

    for (size_t i = 0; i < crowd->busy; i++) {
        struct record record;
        socklen_t length = sizeof record;

        if (getsockopt(crowd->fds[i], SOL_SHUNT, SHUNT_RECORD, &record, &length) != 0)
            continue;
        for (enum path path = 0; path < PATH_COUNT; path++) {
            const double bytes = (double)(record.sent[path] + record.received[path]);

            tally.bytes += bytes;
            tally.rdma_bytes += path == PATH_BCOPY || path == PATH_ZCOPY ? bytes : 0;
        }
        tally.on_rdma += record.sending_on == CARRIER_RDMA && record.receiving_on == CARRIER_RDMA;
    }
    return tally;
}

/* It gives up when no more have shifted for a while, both in rounds and in time. */
static void await_rdma(const struct crowd *crowd)
{
    uint64_t deadline = clock_now() + PATIENCE;
    size_t most = 0;

    for (int rounds = 0; rounds < 2 * WARM_UP_ROUNDS || clock_now() < deadline; rounds++) {
        ask_all(crowd);

        const struct tally now = tally_of(crowd);

        if (now.bytes == 0 || now.on_rdma == crowd->busy)
            return;
        if (now.on_rdma > most) {
            most = now.on_rdma;
            deadline = clock_now() + PATIENCE;
        }
    }
}

static void ask_far_server(const struct sockaddr_in *address, size_t count, double seconds)
{
    struct crowd crowd = {
        .set = epoll_create1(0), .fds = calloc(count, sizeof(int)), .busy = count};

    MUST(count > 0 && crowd.fds);
    for (size_t i = 0; i < count; i++)
        crowd.fds[i] = watch(crowd.set, connect_at(address, sizeof *address));
    await_rdma(&crowd);

    const struct tally before = tally_of(&crowd);
    const double rate = SECOND / nanoseconds_a_message(&crowd, seconds);
    const double pinned = sum_in(getpid(), "status", "VmPin:");
    const struct tally after = tally_of(&crowd);

    printf("rate=%f\n", rate);
    if (after.bytes > 0)
        printf("rdma_percent=%f on_rdma=%zu pinned_kibibytes=%f\n",
               100 * (after.rdma_bytes - before.rdma_bytes) / (after.bytes - before.bytes),
               after.on_rdma, pinned);
    free(crowd.fds);
}

static struct sockaddr_in address_of(const char *host, const char *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)strtoul(port, NULL, 10))};

    if (inet_pton(AF_INET, host, &address.sin_addr) != 1)
        usage(ARGUMENTS);
    return address;
}

static bool run_on_two_hosts(int argc, char **argv)
{
    const bool serves = argc == 4 && strcmp(argv[1], "serve") == 0;
    const bool forks = argc == 4 && strcmp(argv[1], "fork") == 0;

    if (!serves && !forks && (argc != 6 || strcmp(argv[1], "ask") != 0))
        return false;

    const struct sockaddr_in address = address_of(argv[2], argv[3]);

    if (serves)
        serve(listen_at(&address, sizeof address));
    else if (forks)
        serve_by_forking(listen_at(&address, sizeof address));
    else
        ask_far_server(&address, strtoul(argv[4], NULL, 10), strtod(argv[5], NULL));
    return true;
}

int main(int argc, char **argv)
{
    if (run_on_two_hosts(argc, argv))
        return 0;
    if (argc != 4)
        usage(ARGUMENTS);

    const size_t count = strtoul(argv[2], NULL, 10);

    if (count > 0 && strcmp(argv[1], "together") == 0) {
        together(count, strtoul(argv[3], NULL, 10));
        return 0;
    }
    if (count > 0 && strcmp(argv[1], "rest") == 0) {
        rest(count, strtod(argv[3], NULL));
        return 0;
    }

    const size_t busy = strtoul(argv[1], NULL, 10);

    if (busy == 0)
        usage(ARGUMENTS);

    struct crowd few = start_server(FEW);
    struct crowd crowd = start_server(busy);

    gather(&few, 0);

    const double kibibytes = gather(&crowd, count);

    compare(&few, &crowd, strtod(argv[3], NULL));
    printf("kibibytes=%f\n", kibibytes);
    disperse(&crowd);
    disperse(&few);
    return 0;
}
