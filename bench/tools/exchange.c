/*
 * Round trips or a one-way stream between two processes. Unlike netperf it also runs on Unix
 * sockets and on bare shared memory, and it times round trips in nanoseconds.
 *
 * With `turns`, a TCP socket and bare shared memory alternate on the same two cores, and each round
 * prints the rates of both. A virtual machine's cores may move apart between two whole runs.
 */
#include "bench/tools/channel.h"
#include "bench/tools/tool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ARGUMENTS "rr|stream tcp|unix|bare|turns BYTES SECONDS"
#define TIMINGS_MAX ((size_t)1 << 22)
#define TURN_SECONDS 0.02

/* Reading the clock costs a fair part of a fast round trip, so only one in a batch is timed. */
#define BATCH (size < 16384 ? 32U : 1U)

/* The first byte of each message. */
enum order {
    ORDER_NONE,
    ORDER_ANSWER,
    ORDER_ANSWER_AND_END,
};

struct result {
    double rate;
    uint64_t p50;
    uint64_t p99;
};

/* Which is the fastest depends on the message, and on which caches the two cores share. */
static const struct ring_shape shapes[] = {
    {64 << 10, false}, {256 << 10, false}, {1 << 20, false}, {4 << 20, false}, {1 << 20, true}};

static const struct channel *channel;
static enum order work;
static bool is_child;
static char *message;
static size_t size;

static void serve(void)
{
    do {
        channel->receive(message, size);
        if (message[0] != ORDER_NONE)
            channel->send(message, size);
    } while (message[0] != ORDER_ANSWER_AND_END);
}

static void transmit(enum order order)
{
    message[0] = (char)order;
    channel->send(message, size);
    if (order != ORDER_NONE)
        channel->receive(message, size);
}

/* Returns messages a second, and leaves the time of one message of each batch in `timings`. */
static double run(enum order order, double seconds, uint64_t *timings, size_t *batches)
{
    const uint64_t start = clock_now();
    const uint64_t end = start + (uint64_t)(seconds * (double)SECOND);
    uint64_t now = start;

    for (*batches = 0; now < end && *batches < TIMINGS_MAX; ++*batches) {
        for (unsigned i = 1; i < BATCH; i++)
            transmit(order);

        const uint64_t before = clock_now();

        transmit(order);
        now = clock_now();
        timings[*batches] = now - before;
    }
    transmit(ORDER_ANSWER);
    return (double)(*batches * BATCH + 1) * (double)SECOND / (double)(clock_now() - start);
}

/* Both processes call it. The child's result is empty. */
static struct result measure(const struct channel *over, double seconds)
{
    static uint64_t timings[TIMINGS_MAX];
    struct result result = {0};
    size_t batches;

    channel = over;
    if (is_child) {
        serve();
        return result;
    }
    run(work, seconds / 10, timings, &batches);
    result.rate = run(work, seconds * 9 / 10, timings, &batches);
    transmit(ORDER_ANSWER_AND_END);
    result.p50 = percentile(timings, batches, 50);
    result.p99 = percentile(timings, batches, 99);
    return result;
}

/* Each ring gets `seconds`. */
static struct result measure_bare(double seconds)
{
    struct result best = {0};

    if (work == ORDER_ANSWER && size == 1)
        return measure(&line_channel, seconds);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        shape_rings(shapes[i]);

        const struct result result = measure(&ring_channel, seconds);

        if (result.rate > best.rate)
            best = result;
    }
    return best;
}

static void take_turns(double seconds)
{
    for (long rounds = (long)(seconds / TURN_SECONDS); rounds >= 0; rounds--) {
        const double on_socket = measure(&tcp_channel, TURN_SECONDS).rate;
        const double bare = measure_bare(TURN_SECONDS).rate;

        if (!is_child)
            printf("socket=%f bare=%f\n", on_socket, bare);
    }
}

static void print(struct result result)
{
    if (is_child)
        return;
    printf("rate=%f\n", result.rate);
    if (work == ORDER_ANSWER)
        printf("p50_us=%.3f\np99_us=%.3f\n", (double)result.p50 / (double)MICROSECOND,
               (double)result.p99 / (double)MICROSECOND);
}

/* Forks, and returns the child's id. `second` may be NULL. */
static pid_t open_channels(const struct channel *first, const struct channel *second)
{
    first->prepare();
    if (second)
        second->prepare();

    const pid_t partner = fork_partner();

    is_child = partner == 0;
    first->join(is_child);
    if (second)
        second->join(is_child);
    return partner;
}

static const struct channel *channel_named(const char *name)
{
    if (strcmp(name, "tcp") == 0 || strcmp(name, "turns") == 0)
        return &tcp_channel;
    if (strcmp(name, "unix") == 0)
        return &unix_channel;
    if (strcmp(name, "bare") != 0)
        usage(ARGUMENTS);
    return &ring_channel;
}

int main(int argc, char **argv)
{
    if (argc != 5 || (strcmp(argv[1], "rr") != 0 && strcmp(argv[1], "stream") != 0))
        usage(ARGUMENTS);

    const struct channel *const named = channel_named(argv[2]);
    const bool in_turns = strcmp(argv[2], "turns") == 0;
    const double seconds = strtod(argv[4], NULL);

    work = strcmp(argv[1], "rr") == 0 ? ORDER_ANSWER : ORDER_NONE;
    size = strtoul(argv[3], NULL, 10);
    if (size == 0 || seconds < 0.001)
        usage(ARGUMENTS);
    MUST(posix_memalign((void **)&message, 4096, size) == 0);
    memset(message, 'x', size);

    const pid_t partner = open_channels(named, in_turns ? &ring_channel : NULL);

    if (in_turns)
        take_turns(seconds);
    else
        print(named == &ring_channel ? measure_bare(seconds) : measure(named, seconds));
    if (!is_child)
        await_partner(partner);
    return 0;
}
