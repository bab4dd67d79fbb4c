#include "tests/simcard/driver/trial.h"

#include "tests/simcard/driver/connection.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

struct trial trial;

struct tuning tuning_pick(uint64_t seed)
{
    static const uint64_t delays[] = {0, 1, 4, 32};
    static const uint64_t thresholds[] = {4096, 20000, 65536, 524288};
    static const uint64_t windows[] = {16384, 65536, 262144, 262144};
    static const uint64_t spins[] = {0, 0, 5, 50};
    struct chance chance = chance_for(seed, 't');
    struct tuning tuning;

    tuning.shift_after = CHANCE_PICK(&chance, delays);
    tuning.zcopy_threshold = CHANCE_PICK(&chance, thresholds);
    tuning.window = CHANCE_PICK(&chance, windows);
    tuning.spin_us = CHANCE_PICK(&chance, spins);
    return tuning;
}

void trial_set_number(const char *variable, uint64_t number)
{
    char text[24];

    snprintf(text, sizeof text, "%" PRIu64, number);
    setenv(variable, text, 1);
}

void trial_set_limit(int resource, uint64_t most)
{
    struct rlimit limit;

    getrlimit(resource, &limit);
    limit.rlim_cur = most;
    if (setrlimit(resource, &limit) == 0)
        return;
    fprintf(stderr, "cannot set limit %d to %" PRIu64 ": %s\n", resource, most, strerror(errno));
    exit(2);
}

static void describe(void)
{
    const struct simcard_settings *const card = &trial.card;

    printf("step: %s\n", trial.step);
    printf("card: %s, MTUs %u and %u, inline %u, reads %u, delay %" PRIu64
           " ns, cut %d of device %u after %" PRIu64 " packets\n",
           card->profile, card->port_mtu[0], card->port_mtu[1], card->max_inline, card->max_reads,
           card->delay, card->cut, card->cut_device, card->cut_after);
    for (char **variable = environ; *variable; variable++)
        if (strncmp(*variable, "SHUNT_", strlen("SHUNT_")) == 0)
            printf("%s ", *variable);
    putchar('\n');

    const struct simcard_counters counters = simcard_count();

#define X(name) printf(#name "=%" PRIu64 " ", counters.name);
    SIMCARD_COUNTERS(X)
#undef X
    putchar('\n');
    connections_describe();
}

void trial_fail(const char *format, ...)
{
    va_list arguments;

    flockfile(stdout);
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    describe();
    abort();
}

void trial_saw(const char *format, ...)
{
    va_list arguments;
    char what[100];

    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    printf(SAW "%s\n", what);
}

static void *watch_for_hang(void *unused)
{
    while (clock_now() < trial.deadline)
        sleep(1);
    trial_fail("it hung");
    return unused;
}

void trial_renew_patience(void)
{
    trial.deadline = clock_now() + PATIENCE_SECONDS * SECOND;
}

void trial_begin(uint64_t seed)
{
    pthread_t watchdog;

    setvbuf(stdout, NULL, _IOLBF, 0);
    trial.seed = seed;
    trial.chance = chance_for(seed, 'm');
    trial.card = simcard_pick(seed);
    trial.card.max_pinned = LOCKED_MEMORY;
    trial.step = "starting";
    trial_renew_patience();
    simcard_configure(&trial.card);
    EXPECT(pthread_create(&watchdog, NULL, watch_for_hang, NULL) == 0, "no thread");
    pthread_detach(watchdog);
}

void trial_plan_cut(enum simcard_cut cut, uint64_t packets_from_now)
{
    static const char *const names[] = {"failover", "kill", "silence", "one-way", "removal"};

    trial.card.cut = cut;
    trial.card.cut_device = chance_below(&trial.chance, 2);
    trial.card.cut_after = simcard_count().packets + packets_from_now;
    simcard_configure(&trial.card);
    trial_saw("%s", names[cut]);
}

void trial_mend(void)
{
    trial.card.cut = SIMCARD_NO_CUT;
    simcard_configure(&trial.card);
    simcard_mend();
}

static bool card_is_empty(void)
{
    const struct simcard_counters now = simcard_count();

    return now.pinned + now.domains + now.regions + now.windows + now.completion_queues +
               now.queue_pairs + now.ids ==
           0;
}

void trial_end(void)
{
    kill(getppid(), SIGNAL_LINGERING);
    AWAIT("waiting for the card's objects to be freed", card_is_empty());

    const struct simcard_counters counters = simcard_count();

    EXPECT(counters.most_pinned <= LOCKED_MEMORY - LOCKED_MEMORY / 5,
           "too little locked memory was left for the program");
    trial_saw("%s", trial.card.profile);
    if (!trial.card.iwarp && trial.card.port_mtu[0] != trial.card.port_mtu[1])
        trial_saw("mixed-mtus");
    if (counters.inline_sends > 0)
        trial_saw("inline");
    if (counters.early_arrivals > 0)
        trial_saw("data-before-established");
    if (counters.overtaken_reads > 0)
        trial_saw("send-overtakes-read");
}
