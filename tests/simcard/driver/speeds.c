/* Links that are long, and links that crawl. */
#include "tests/simcard/driver/flow.h"

#include <stdlib.h>

#define BANDWIDTH UINT64_C(100000000000)

/*
 * No processor copies 100 Gbit/s to and from this card, and a window must not outgrow its traffic.
 * So the link runs in slow motion: with this round trip, and the same bandwidth-delay product.
 */
#define SLOW_ROUND_TRIP (100 * MILLISECOND)

/* Both ends' buffers share five eighths of the limit, and a quarter of them is kept from bulk. */
#define MOST_IN_FLIGHT (LOCKED_MEMORY * 3 / 16)

#define CALL ((size_t)64 << 10)
#define CRAWL_BANDWIDTH 1600000

static uint64_t goal;

static bool has_filled_link(struct end *writer)
{
    (void)writer;
    return simcard_count().most_in_flight >= goal;
}

void run_window(void)
{
    static const uint64_t round_trips[] = {10, 100, 1000};
    const uint64_t round_trip = round_trips[trial.seed % COUNT_OF(round_trips)] * MICROSECOND;
    struct connection *const connection = connection_open(NEITHER);
    struct end *const writer = &connection->ends[chance_below(&trial.chance, 2)];

    trial.card.bandwidth = BANDWIDTH / (SLOW_ROUND_TRIP / round_trip);
    trial.card.round_trip = SLOW_ROUND_TRIP;
    simcard_configure(&trial.card);
    goal = min_size(BANDWIDTH / 8 * round_trip / SECOND, MOST_IN_FLIGHT);
    connection_shift(connection);
    trial_renew_patience();
    trial.step = "waiting for the link to fill";
    flow_pour_until(writer, CALL, has_filled_link);
    trial_saw("%s-%" PRIu64 "us", goal < MOST_IN_FLIGHT ? "product" : "limit",
              round_trip / MICROSECOND);
    connection_check_counts(connection);
    connection_close(connection);
}

static bool has_left(struct end *writer)
{
    const struct record record = end_record(writer);

    return record.reason == REASON_SLOWER && record.sending_on == CARRIER_TCP;
}

static bool has_poured_by_rdma(struct end *writer)
{
    const struct record record = end_record(writer);

    return record.sent[PATH_BCOPY] + record.sent[PATH_ZCOPY] >= 16 * CALL;
}

void run_crawl(void)
{
    struct connection *const connection = connection_open(NEITHER);
    struct end *const writer = &connection->ends[chance_below(&trial.chance, 2)];
    const bool is_from_start = chance_one_in(&trial.chance, 2);

    trial_saw(is_from_start ? "from-the-start" : "in-mid-stream");
    trial.step = "pouring into a sound link";
    if (!is_from_start)
        flow_pour_until(writer, CALL, has_poured_by_rdma);
    simcard_crawl(CRAWL_BANDWIDTH);
    trial.step = "waiting for the link to be left";
    flow_pour_until(writer, CALL, has_left);
    EXPECT(end_record(writer->peer).reason == REASON_SLOWER, "the reader gives another reason");
    simcard_crawl(0);
    trial_renew_patience();
    /* That comes only after 8 s. */
    if (getenv("FULL"))
        AWAIT("waiting for the next shift", connection_is_on_rdma(connection));
    connection_check_counts(connection);
    connection_close(connection);
}
