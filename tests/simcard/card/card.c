/* The card's settings, counters and lock. */
#include "tests/simcard/card/card.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_DIGITS 15
#define LEAST_TIMED_COPY 4096

struct card card = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local unsigned depth;

int card_enter(void)
{
    if (depth++ == 0)
        pthread_mutex_lock(&card.lock);
    return 0;
}

void card_leave(const int *unused)
{
    (void)unused;
    if (depth == 1) {
        const int error = errno;

        wire_advance();
        pthread_mutex_unlock(&card.lock);
        errno = error;
    }
    depth--;
}

void card_nap(void)
{
    const struct timespec nap = {.tv_nsec = 100 * MICROSECOND};

    card_leave(NULL);
    nanosleep(&nap, NULL);
    card_enter();
}

void violation(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("simcard: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

void *allocate(size_t size)
{
    void *const memory = calloc(1, size ? size : 1);

    REQUIRE(memory, "out of memory");
    return memory;
}

uint64_t processor_time(void)
{
    struct timespec used;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec;
}

/* Of the three readings of the clock, two lie between the first and the last. */
void card_copy(void *to, const void *from, size_t length)
{
    const bool is_timed = card.settings.registration_cost && length >= LEAST_TIMED_COPY;
    const uint64_t began = is_timed ? processor_time() : 0;

    memcpy(to, from, length);
    if (!is_timed)
        return;

    const uint64_t copied = processor_time();
    const uint64_t reading = processor_time() - copied;

    card.counters.copy_time += copied - began + 2 * reading;
}

static uint64_t number_from(const char *variable)
{
    const char *const text = getenv(variable);

    if (!text)
        return 0;
    REQUIRE(strspn(text, "0123456789") == strlen(text) && strlen(text) <= MOST_DIGITS,
            "%s is '%s', not a whole number of up to %d digits", variable, text, MOST_DIGITS);
    return strtoull(text, NULL, 10);
}

struct simcard_settings simcard_plain(void)
{
    return (struct simcard_settings){
        .profile = "plain",
        .vendor = MELLANOX,
        .windows = SIMCARD_HAS_WINDOWS,
        .port_mtu = {4096, 4096},
        .hop_mtu = 4096,
        .pins_queues = true,
        .purges_completions = true,
        .max_inline = 220,
        .max_reads = 16,
        .max_message = 1U << 30,
        .max_queue_pairs = 4096,
        .max_pinned = SIZE_MAX,
        .bandwidth = number_from("SIMCARD_BANDWIDTH"),
        .round_trip = number_from("SIMCARD_ROUND_TRIP_US") * MICROSECOND,
        .registration_cost = number_from("SIMCARD_REGISTRATION_COST") > 0,
    };
}

__attribute__((constructor)) static void start_plain(void)
{
    card.settings = simcard_plain();
    port_update_rate();
}

void simcard_configure(const struct simcard_settings *settings)
{
    INSIDE_CARD;

    card.settings = *settings;
    card.chance = chance_for(settings->seed, 'd');
    port_update_rate();
}

struct simcard_counters simcard_count(void)
{
    INSIDE_CARD;

    return card.counters;
}

void simcard_reset_most_in_flight(void)
{
    INSIDE_CARD;

    card.counters.most_in_flight = 0;
}

void simcard_tap(void (*tap)(struct simcard_message *message))
{
    INSIDE_CARD;

    card.tap = tap;
}

__attribute__((destructor)) static void write_counters(void)
{
    const char *const path = getenv("SIMCARD_COUNTERS");
    FILE *const file = path ? fopen(path, "ae") : NULL;
    char separator = '{';

    if (!file)
        return;

    const struct simcard_counters counters = simcard_count();

#define X(name)                                                          \
    fprintf(file, "%c\"" #name "\":%" PRIu64, separator, counters.name); \
    separator = ',';
    SIMCARD_COUNTERS(X) /* NOLINT(clang-analyzer-deadcode.DeadStores) */
#undef X
    fputs("}\n", file);
    fclose(file);
}
