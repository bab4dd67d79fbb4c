/* When the card runs out, connections to a new peer stay on TCP and say why, and others go on. */
#include "tests/simcard/driver/flow.h"

#include <sys/resource.h>

#define MOST_SERVED 2

/* Both ends of a peer pin more than this. */
#define TOO_LITTLE (64 << 10)

static bool has_given_up(struct connection *connection, enum reason lack)
{
    EXPECT(!connection_warm(connection), "a connection shifted beyond the card's limit");
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        const enum reason reason = end_record(end).reason;

        if (reason == lack)
            return true;
        /* The other end may have run out only once it had been answered. */
        EXPECT(reason == REASON_NONE || reason == REASON_SHORT || reason == REASON_NO_PEER ||
                   reason == REASON_LATE || reason == REASON_LINK_FAILED,
               "the %s gives the reason %s, not %s", end->name, reason_word(reason),
               reason_word(lack));
    }
    return false;
}

/* Leaves too little for both ends of one more peer, but perhaps enough for one of them. */
static enum reason exhaust(void)
{
    const struct simcard_counters used = simcard_count();

    if (chance_one_in(&trial.chance, 2)) {
        trial.card.max_queue_pairs = used.queue_pairs + chance_below(&trial.chance, 2);
        return REASON_RESOURCES;
    }
    /* The limit is low, or the program has taken most of it. */
    if (chance_one_in(&trial.chance, 2))
        trial_set_limit(RLIMIT_MEMLOCK, TOO_LITTLE);
    else
        trial.card.max_pinned = used.pinned + chance_below(&trial.chance, TOO_LITTLE);
    return REASON_MEMLOCK;
}

static void relieve(struct connection *late)
{
    trial.card.max_queue_pairs = simcard_plain().max_queue_pairs;
    trial.card.max_pinned = LOCKED_MEMORY;
    trial_set_limit(RLIMIT_MEMLOCK, LOCKED_MEMORY);
    simcard_configure(&trial.card);
    AWAIT("waiting for a later handshake", connection_is_on_rdma(late));
    flow_run(late, (struct flow){SHUT_DOWN, NULL});
    connection_expect_rdma(late, REASON_NONE);
    trial_saw("relieved");
}

void run_limits(void)
{
    struct connection *served[MOST_SERVED + 1];
    size_t count = chance_below(&trial.chance, MOST_SERVED + 1);

    for (size_t i = 0; i < count; i++) {
        served[i] = connection_open(NEITHER);
        connection_shift(served[i]);
    }

    const enum reason lack = exhaust();
    simcard_configure(&trial.card);

    struct connection *const late = connection_open_elsewhere();
    const bool is_relieved = chance_one_in(&trial.chance, 2);

    AWAIT("waiting for the handshake to be given up", has_given_up(late, lack));
    if (count > 0) {
        served[count] = connection_open(NEITHER);
        connection_shift(served[count++]);
        trial_saw("joined-when-full");
    }
    flow_run(late, (struct flow){is_relieved ? STAY_OPEN : SHUT_DOWN, NULL});
    connection_expect_tcp(late);
    if (is_relieved)
        relieve(late);
    connection_close(late);
    trial_saw("%s", reason_word(lack));

    for (size_t i = 0; i < count; i++) {
        flow_run(served[i], (struct flow){SHUT_DOWN, NULL});
        connection_expect_rdma(served[i], REASON_NONE);
        connection_close(served[i]);
    }
}
