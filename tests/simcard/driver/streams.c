/* The scenarios in which every byte must arrive: on a sound link, a hand-back, and a cut. */
#include "tests/simcard/driver/flow.h"

#include <errno.h>
#include <string.h>

#define CUT_PACKETS_BITS 10

static const char *const ending_names[] = {"stay-open", "shutdown", "close"};

static enum ending pick_ending(void)
{
    const enum ending ending = chance_below(&trial.chance, ENDING_COUNT);

    trial_saw("%s", ending_names[ending]);
    return ending;
}

static uint64_t sum(const uint64_t by[PATH_COUNT])
{
    return by[PATH_TCP] + by[PATH_SHM] + by[PATH_BCOPY] + by[PATH_ZCOPY];
}

static void check_counts(struct connection *connection)
{
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        const struct record record = end_record(end);

        EXPECT(sum(record.sent) == end->sent && sum(record.received) == end->received,
               "the %s's record has the wrong number of bytes", end->name);
        if (record.sent[PATH_BCOPY] > 0)
            trial_saw("bcopy");
        if (record.sent[PATH_ZCOPY] > 0)
            trial_saw("zcopy");
    }
}

static uint64_t sent_by_tcp(struct connection *connection)
{
    return end_record(&connection->ends[CONNECTOR]).sent[PATH_TCP] +
           end_record(&connection->ends[ACCEPTOR]).sent[PATH_TCP];
}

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
    const enum ending ending = pick_ending();

    if (chance_one_in(&trial.chance, 2))
        flow_run(connection, (struct flow){STAY_OPEN, NULL});
    connection_shift(connection);
    if (chance_one_in(&trial.chance, 8))
        leave_little_to_pin();

    const uint64_t before = sent_by_tcp(connection);

    flow_run(connection, (struct flow){ending, NULL});
    connection_expect_rdma(connection, REASON_NONE);
    EXPECT(sent_by_tcp(connection) == before, "bytes went by TCP after the shift");
    check_counts(connection);
    if (ending == STAY_OPEN && chance_one_in(&trial.chance, 2))
        close_with_bytes_unread(connection);
    connection_close(connection);
}

static bool is_back_on_tcp(struct connection *connection)
{
    const uint64_t before = sent_by_tcp(connection);
    uint64_t sent = 0;

    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++)
        sent -= end->sent;
    connection_exchange(connection);
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        sent += end->sent;
        if (end_record(end).reason == REASON_NONE)
            return false;
    }
    return sent_by_tcp(connection) - before >= sent;
}

void run_handback(void)
{
    struct connection *const connection = connection_open(NEITHER);
    const enum ending ending = pick_ending();
    const bool shifts_first = !chance_one_in(&trial.chance, 4);

    if (shifts_first)
        connection_shift(connection);
    flow_run(connection, (struct flow){ending, end_escape});
    if (ending == STAY_OPEN)
        AWAIT("waiting for the hand-back", is_back_on_tcp(connection));
    if (ending == STAY_OPEN && shifts_first) {
        connection_expect_rdma(connection, REASON_ESCAPE);
        trial_saw("handed-back");
    }
    check_counts(connection);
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
    static const char *const names[] = {"", "kill", "silence", "one-way", "removal"};

    trial.card.cut = 1 + chance_below(&trial.chance, SIMCARD_CUT_KINDS - 1);
    trial.card.cut_device = chance_below(&trial.chance, 2);
    trial.card.cut_after = simcard_count().packets + packets_from_now;
    simcard_configure(&trial.card);
    trial_saw("%s", names[trial.card.cut]);
}

/* What a connection may say of itself if the cut can have come at any time. */
static void check_reasons_after_cut(struct connection *connection)
{
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        const struct record record = end_record(end);
        const bool never_met = record.reason == REASON_SHORT || record.reason == REASON_NO_PEER ||
                               record.reason == REASON_NO_DEVICE ||
                               record.reason == REASON_UNPROVEN;

        EXPECT(record.reason == REASON_NONE || record.reason == REASON_LINK_FAILED ||
                   (never_met && record.carrier == CARRIER_TCP),
               "the %s gives the reason %s", end->name, reason_word(record.reason));
        if (record.carrier == CARRIER_TCP)
            trial_saw("cut-before-shift");
    }
}

/* A cut that is still to come waits, or a late update could set it off in mid-check. */
static void check_reasons(struct connection *connection)
{
    struct simcard_settings spared = trial.card;

    spared.cut = SIMCARD_NO_CUT;
    simcard_configure(&spared);
    if (is_cut())
        check_reasons_after_cut(connection);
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

static void cut_after_shift(struct connection *connection, enum ending ending)
{
    const bool by_count = chance_one_in(&trial.chance, 2);

    connection_shift(connection);
    plan_cut(by_count ? chance_scale(&trial.chance, CUT_PACKETS_BITS) : UINT32_MAX);
    flow_run(connection, (struct flow){ending, by_count ? NULL : cut_now});
    if (ending != STAY_OPEN)
        return;
    simcard_cut();
    AWAIT("waiting for the failover", is_back_on_tcp(connection));
    connection_expect_rdma(connection, REASON_LINK_FAILED);
    trial_saw("failed-over");
}

void run_cuts(void)
{
    struct connection *const connection = connection_open(NEITHER);
    const enum ending ending = pick_ending();

    if (chance_one_in(&trial.chance, 3))
        cut_early(connection, ending);
    else
        cut_after_shift(connection, ending);
    check_reasons(connection);
    check_counts(connection);
    connection_close(connection);
}
