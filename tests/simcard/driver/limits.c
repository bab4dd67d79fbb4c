/* When the card runs out, later connections stay on TCP and say why, and earlier ones go on. */
#include "tests/simcard/driver/flow.h"

#include <sys/resource.h>

#define MOST_LINKS 2

static bool has_given_up(struct connection *connection, enum reason lack)
{
    EXPECT(!connection_warm(connection), "a connection shifted beyond the card's limit");
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        const enum reason reason = end_record(end).reason;

        if (reason == lack)
            return true;
        /* The other end may have run out only once it had been answered. */
        EXPECT(reason == REASON_NONE || reason == REASON_SHORT || reason == REASON_NO_PEER ||
                   reason == REASON_LINK_FAILED,
               "the %s gives the reason %s, not %s", end->name, reason_word(reason),
               reason_word(lack));
    }
    return false;
}

/* Leaves too little for both ends of one more link, but perhaps enough for one of them. */
static enum reason exhaust(void)
{
    const struct simcard_counters used = simcard_count();

    if (chance_one_in(&trial.chance, 2)) {
        trial.card.max_queue_pairs = used.queue_pairs + chance_below(&trial.chance, 2);
        return REASON_RESOURCES;
    }

    /* Shunt blames the limit on locked memory only if there is one. */
    const struct rlimit limit = {65536, 65536};

    EXPECT(setrlimit(RLIMIT_MEMLOCK, &limit) == 0, "cannot lower the limit on locked memory");
    trial.card.max_pinned =
        used.pinned + chance_below(&trial.chance, 3 * tuning_pick(trial.seed).window);
    return REASON_MEMLOCK;
}

void run_limits(void)
{
    struct connection *served[MOST_LINKS];
    const size_t count = chance_below(&trial.chance, MOST_LINKS + 1);

    for (size_t i = 0; i < count; i++) {
        served[i] = connection_open(NEITHER);
        connection_shift(served[i]);
    }

    const enum reason lack = exhaust();
    struct connection *const late = connection_open(NEITHER);

    simcard_configure(&trial.card);
    AWAIT("waiting for the meeting to be given up", has_given_up(late, lack));
    flow_run(late, (struct flow){SHUT_DOWN, NULL});
    for (struct end *end = late->ends; end < late->ends + SIDES; end++)
        EXPECT(end_record(end).carrier == CARRIER_TCP, "the %s left TCP", end->name);
    connection_close(late);
    trial_saw("%s", reason_word(lack));

    for (size_t i = 0; i < count; i++) {
        flow_run(served[i], (struct flow){SHUT_DOWN, NULL});
        connection_expect_rdma(served[i], REASON_NONE);
        connection_close(served[i]);
    }
}
