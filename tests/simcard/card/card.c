/* The card's settings, counters and lock. */
#include "tests/simcard/card/card.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define PLAIN_CARD                                                                           \
    {                                                                                        \
        .pins_queues = true, .purges_completions = true, .max_inline = 220, .max_reads = 16, \
        .max_message = 1U << 30, .max_queue_pairs = 4096, .max_pinned = SIZE_MAX,            \
        .port_mtu = {4096, 4096}, .hop_mtu = 4096, .profile = "plain",                       \
    }

struct card card = {.lock = PTHREAD_MUTEX_INITIALIZER, .settings = PLAIN_CARD};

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

struct simcard_settings simcard_plain(void)
{
    return (struct simcard_settings)PLAIN_CARD;
}

void simcard_configure(const struct simcard_settings *settings)
{
    INSIDE_CARD;

    card.settings = *settings;
    card.chance = chance_for(settings->seed, 'd');
}

struct simcard_counters simcard_count(void)
{
    INSIDE_CARD;

    return card.counters;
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
