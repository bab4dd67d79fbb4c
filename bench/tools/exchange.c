/*
 * Round trips or a one-way stream between two processes. Unlike netperf it also runs on Unix
 * sockets and on bare shared memory, and it times round trips in nanoseconds.
 */
#include "bench/tools/channel.h"
#include "bench/tools/tool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ARGUMENTS "rr|stream tcp|unix|bare BYTES SECONDS [RING_BYTES [uncached]]"
#define TIMINGS_MAX ((size_t)1 << 22)

/* Reading the clock costs a fair part of a fast round trip, so only one in a batch is timed. */
#define BATCH (size < 16384 ? 32U : 1U)

/* The first byte of each message. */
enum order {
    ORDER_NONE,
    ORDER_ANSWER,
    ORDER_ANSWER_AND_END,
};

static const struct channel *channel;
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

static void measure(enum order order, double seconds)
{
    uint64_t *const timings = malloc(TIMINGS_MAX * sizeof *timings);
    size_t batches;

    MUST(timings);
    run(order, seconds / 10, timings, &batches);
    printf("rate=%f\n", run(order, seconds * 9 / 10, timings, &batches));
    transmit(ORDER_ANSWER_AND_END);
    if (order == ORDER_ANSWER) {
        printf("p50_us=%.3f\n", (double)percentile(timings, batches, 50) / (double)MICROSECOND);
        printf("p99_us=%.3f\n", (double)percentile(timings, batches, 99) / (double)MICROSECOND);
    }
    free(timings);
}

static const struct channel *channel_named(const char *name, bool single_line)
{
    if (strcmp(name, "tcp") == 0)
        return &tcp_channel;
    if (strcmp(name, "unix") == 0)
        return &unix_channel;
    if (strcmp(name, "bare") != 0)
        usage(ARGUMENTS);
    return single_line ? &line_channel : &ring_channel;
}

int main(int argc, char **argv)
{
    if (argc < 5 || argc > 7 || (strcmp(argv[1], "rr") != 0 && strcmp(argv[1], "stream") != 0))
        usage(ARGUMENTS);

    const enum order order = strcmp(argv[1], "rr") == 0 ? ORDER_ANSWER : ORDER_NONE;
    const double seconds = strtod(argv[4], NULL);

    size = strtoul(argv[3], NULL, 10);
    if (size == 0 || seconds < 0.001)
        usage(ARGUMENTS);
    channel = channel_named(argv[2], order == ORDER_ANSWER && size == 1);
    MUST(posix_memalign((void **)&message, 4096, size) == 0);
    memset(message, 'x', size);
    if (argc > 5)
        shape_rings(strtoul(argv[5], NULL, 10), argc > 6);
    channel->prepare();

    const pid_t partner = fork_partner();

    channel->join(partner == 0);
    if (partner == 0) {
        serve();
        return 0;
    }
    measure(order, seconds);
    await_partner(partner);
    return 0;
}
