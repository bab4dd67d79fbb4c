/* The scenarios in which every byte must arrive: on a sound channel, a hand-back, and a cut. */
#include "stats/detail.h"
#include "tests/simcard/driver/flow.h"

#include <errno.h>
#include <string.h>

#define CUT_PACKETS_BITS 10

/* Sends that zero copy cannot pin must be copied. */
static void leave_little_to_pin(void)
{
    trial.card.max_pinned = simcard_count().pinned + chance_scale(&trial.chance, 20);
    simcard_configure(&trial.card);
    trial_saw("little-to-pin");
}

/* As on TCP, the peer of an end that closes with bytes unread is reset. */
static void close_with_bytes_unread(struct connection *connection)
{
    struct end *const end = &connection->ends[chance_below(&trial.chance, 2)];
    uint8_t byte;

    trial.step = "closing with a byte unread";
    EXPECT(end_send(end->peer, &byte, 1, 0) == 1 && end_receive(end, &byte, 1, MSG_PEEK) == 1,
           "the last byte did not arrive");
    end_close(end);
    EXPECT(end_receive(end->peer, &byte, 1, 0) < 0 && errno == ECONNRESET, "no reset came");
    trial_saw("reset");
}

void run_traffic(void)
{
    struct connection *const connection = connection_open(NEITHER);
    const enum ending ending = flow_pick_ending();

    if (chance_one_in(&trial.chance, 2))
        flow_run(connection, (struct flow){STAY_OPEN, NULL});
    connection_shift(connection);
    if (chance_one_in(&trial.chance, 8))
        leave_little_to_pin();

    const uint64_t before = connection_sent_by(connection, PATH_TCP);

    flow_run(connection, (struct flow){ending, NULL});
    connection_expect_rdma(connection, REASON_NONE);
    EXPECT(connection_sent_by(connection, PATH_TCP) == before, "bytes went by TCP after the shift");
    connection_check_counts(connection);
    if (ending == STAY_OPEN && chance_one_in(&trial.chance, 2))
        close_with_bytes_unread(connection);
    connection_close(connection);
}

void run_handback(void)
{
    struct connection *const connection = connection_open(NEITHER);
    const enum ending ending = flow_pick_ending();
    const bool shifts_first = !chance_one_in(&trial.chance, 4);

    if (shifts_first)
        connection_shift(connection);
    flow_run(connection, (struct flow){ending, end_escape});
    if (ending == STAY_OPEN)
        AWAIT("waiting for the hand-back", connection_is_back_on_tcp(connection));
    if (ending == STAY_OPEN && shifts_first) {
        connection_expect_rdma(connection, REASON_ESCAPE);
        trial_saw("handed-back");
    }
    connection_check_counts(connection);
    connection_close(connection);
}

static bool is_cut(void)
{
    return simcard_count().cuts > 0;
}

static void cut_now(struct end *end)
{
    (void)end;
    simcard_cut();
}

static void plan_cut(uint64_t packets_from_now)
{
    trial_plan_cut(1 + chance_below(&trial.chance, SIMCARD_CUT_KINDS - 1), packets_from_now);
}

/* The next handshake finds that a device has gone. */
static bool blames_cut(enum reason reason)
{
    return reason == REASON_LINK_FAILED ||
           (reason == REASON_NO_DEVICE && trial.card.cut == SIMCARD_REMOVAL);
}

/*
 * What a connection may say of itself if the cut can have come at any time. A writer that waits for
 * READY calls it a stall before the channel is known to be dead. A non-blocking end that has never
 * had to wait shows no wait, and so makes no handshake.
 */
static void check_reasons_after_cut(struct connection *connection, bool is_early)
{
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        const struct record record = end_record(end);
        const bool never_met = record.reason == REASON_SHORT || record.reason == REASON_LATE ||
                               record.reason == REASON_NO_PEER ||
                               record.reason == REASON_UNPROVEN ||
                               record.detail == DETAIL_UNSEEN_WAITS;

        EXPECT(record.reason == REASON_NONE || blames_cut(record.reason) ||
                   (is_early && record.reason == REASON_STALL) ||
                   (never_met && record.carrier == CARRIER_TCP),
               "the %s gives the reason %s", end->name, reason_word(record.reason));
        if (record.carrier == CARRIER_TCP)
            trial_saw("cut-before-shift");
    }
}

/* A cut that is still to come waits, or a late update could set it off in mid-check. */
static void check_reasons(struct connection *connection, bool is_early)
{
    struct simcard_settings spared = trial.card;

    spared.cut = SIMCARD_NO_CUT;
    simcard_configure(&spared);
    if (is_cut())
        check_reasons_after_cut(connection, is_early);
    else
        connection_expect_rdma(connection, REASON_NONE);
    simcard_configure(&trial.card);
}

/* The cut falls in the meeting, the proof or the shift, or soon after. */
static void cut_early(struct connection *connection, enum ending ending)
{
    plan_cut(chance_below(&trial.chance, 80));
    if (chance_one_in(&trial.chance, 2))
        flow_run(connection, (struct flow){STAY_OPEN, NULL});
    AWAIT("waiting for the shift or the cut", connection_warm(connection) || is_cut());
    flow_run(connection, (struct flow){ending, NULL});
}

/* A kill leaves the cable whole. */
static void expect_second_shift(struct connection *connection)
{
    AWAIT("waiting for the second shift", connection_is_on_rdma(connection));
    connection_expect_shifts(connection, 2, REASON_NONE);
    trial_saw("shifted-again");
}

static void expect_failover(struct connection *connection)
{
    AWAIT("waiting for the failover", connection_is_back_on_tcp(connection));
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        const struct record record = end_record(end);

        EXPECT(record.carrier == CARRIER_RDMA && record.shifts == 1 && blames_cut(record.reason),
               "the %s's record does not show one shift and the cut", end->name);
    }
    trial_saw("failed-over");
}

static void cut_after_shift(struct connection *connection, enum ending ending)
{
    const bool by_count = chance_one_in(&trial.chance, 2);

    connection_shift(connection);
    plan_cut(by_count ? chance_scale(&trial.chance, CUT_PACKETS_BITS) : UINT32_MAX);
    flow_run(connection, (struct flow){ending, by_count ? NULL : cut_now});
    if (ending != STAY_OPEN)
        return;
    simcard_cut();
    if (trial.card.cut == SIMCARD_KILL)
        expect_second_shift(connection);
    else
        expect_failover(connection);
}

void run_cuts(void)
{
    struct connection *const connection = connection_open(NEITHER);
    const enum ending ending = flow_pick_ending();
    const bool is_early = chance_one_in(&trial.chance, 3);

    if (is_early)
        cut_early(connection, ending);
    else
        cut_after_shift(connection, ending);
    check_reasons(connection, is_early);
    connection_check_counts(connection);
    connection_close(connection);
}
