/* Many connections on one queue pair: what they pin, how they get on, and how they outlive it. */
#include "sdp/wire.h"
#include "tests/simcard/driver/flow.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

#define CROWD 1000
#define MOST_ROUNDS 300

/* Two processes would have 1,024 each. Shunt starts only while some dozens are free. */
#define SPARE_DESCRIPTORS 64

#define IDLE_PEER_PINS ((size_t)64 << 10)
#define LATECOMERS 100
#define GROUP 8

static struct connection *connections[CROWD];

static void open_all(size_t from, size_t to)
{
    for (size_t i = from; i < to; i++)
        connections[i] = connection_open(NEITHER);
}

static void close_all(size_t count)
{
    trial_renew_patience();
    for (size_t i = 0; i < count; i++) {
        connection_check_counts(connections[i]);
        connection_close(connections[i]);
    }
}

static bool all(size_t count, bool (*holds)(struct connection *connection))
{
    size_t held = 0;

    for (size_t i = 0; i < count; i++)
        held += holds(connections[i]);
    return held == count;
}

static void expect_one_peer(void)
{
    AWAIT("waiting for all but one queue pair at each end to go",
          simcard_count().queue_pairs == SIDES && simcard_count().completion_queues == SIDES);
}

/* The first page of mailboxes is the peer's. Any more come to 16 bytes for each connection. */
static void await_idle_pins(size_t count)
{
    const size_t most =
        IDLE_PEER_PINS + count * sizeof(struct mailbox) / MAILBOX_PAGE * MAILBOX_PAGE;

    AWAIT("waiting for an idle peer to unpin", simcard_count().pinned <= SIDES * most);
}

static bool has_grown(struct end *writer)
{
    (void)writer;
    return simcard_count().pinned > 8 * IDLE_PEER_PINS;
}

static void pour_until_more_is_pinned(void)
{
    trial_renew_patience();
    trial.step = "waiting for bulk to pin more";
    flow_pour_until(&connections[0]->ends[chance_below(&trial.chance, 2)], 64 << 10, has_grown);
}

/* Each has a request and its reply, and several are on their way at once. */
static size_t count_on_rdma(void)
{
    size_t count = 0;

    for (size_t i = 0; i < CROWD; i += GROUP)
        count += connections_count_on_rdma(&connections[i], GROUP);
    return count;
}

static void busy_crowd_until_on_rdma(void)
{
    /* Rounds are quick, and a connection that a busy machine has sent back waits before it returns.
     */
    const uint64_t deadline = clock_now() + 2 * SECOND * PATIENCE_SECONDS;
    size_t count;

    trial.step = "waiting for 99% to be on RDMA";
    for (int round = 0; (count = count_on_rdma()) < CROWD - CROWD / 100; round++) {
        EXPECT(round < MOST_ROUNDS || clock_now() < deadline, "only %zu are on RDMA", count);
        trial_renew_patience();
    }
}

void prepare_crowd(uint64_t seed)
{
    (void)seed;
    trial_set_limit(RLIMIT_NOFILE, SIDES * CROWD + SPARE_DESCRIPTORS);
}

void run_crowd(void)
{
    open_all(0, CROWD);
    busy_crowd_until_on_rdma();
    pour_until_more_is_pinned();
    busy_crowd_until_on_rdma();
    expect_one_peer();
    await_idle_pins(CROWD);
    close_all(CROWD);
}

static void expect_latecomers_to_be_free(void)
{
    const struct simcard_counters before = simcard_count();

    open_all(1, LATECOMERS);
    AWAIT("waiting for the latecomers to shift", all(LATECOMERS, connection_is_on_rdma));
    expect_one_peer();
    AWAIT("waiting for the latecomers to pin nothing", simcard_count().pinned <= before.pinned);
    /* A busy machine can make a caller give up waiting for its known peer. */
    if (simcard_count().registrations == before.registrations)
        trial_saw("joined-for-free");
}

void run_idle(void)
{
    open_all(0, 1);
    connection_shift(connections[0]);
    await_idle_pins(1);
    expect_latecomers_to_be_free();
    pour_until_more_is_pinned();
    await_idle_pins(LATECOMERS);
    expect_one_peer();
    AWAIT("waiting for all to be on RDMA", all(LATECOMERS, connection_is_on_rdma));
    close_all(LATECOMERS);
}

static void fill_window(struct end *writer)
{
    uint8_t buffer[4096];
    const uint64_t goal = writer->sent + tuning_pick(trial.seed).window;

    while (writer->sent < goal && end_send(writer, buffer, sizeof buffer, MSG_DONTWAIT) > 0)
        continue;
    EXPECT(writer->sent >= goal || errno == EAGAIN, "send: %s", strerror(errno));
}

void run_neighbours(void)
{
    struct end *writers[GROUP / 2];

    open_all(0, GROUP);
    AWAIT("waiting for all to shift", all(GROUP, connection_warm));
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        writers[i] = &connections[GROUP / 2 + i]->ends[chance_below(&trial.chance, 2)];
        fill_window(writers[i]);
    }
    flows_run(connections, GROUP / 2, (struct flow){SHUT_DOWN, NULL});
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        connection_expect_rdma(connections[i], REASON_NONE);
        if (end_record(writers[i]).sending_on == CARRIER_RDMA)
            trial_saw("beside-a-full-window");
        end_catch_up(writers[i]->peer);
    }
    close_all(GROUP);
}

static void cut(struct end *end)
{
    (void)end;
    simcard_cut();
}

static void fail_over(struct end *end)
{
    (void)end;
    simcard_fail_over(trial.card.cut_device);
}

static bool has_returned(struct connection *connection)
{
    return connection_is_on_rdma(connection) &&
           end_record(&connection->ends[CONNECTOR]).shifts > 1 &&
           end_record(&connection->ends[ACCEPTOR]).shifts > 1;
}

/* Without a queue pair no connection can return before all have been seen on TCP. */
static void allow_queue_pairs(uint32_t count)
{
    trial.card.max_queue_pairs = count;
    simcard_configure(&trial.card);
}

void run_outage(void)
{
    static const enum simcard_cut kinds[] = {SIMCARD_NO_CUT, SIMCARD_NO_CUT, SIMCARD_KILL,
                                             SIMCARD_SILENCE, SIMCARD_ONE_WAY};
    const enum simcard_cut kind = CHANCE_PICK(&trial.chance, kinds);
    const bool is_prolonged = kind > SIMCARD_KILL || chance_one_in(&trial.chance, 2);

    open_all(0, GROUP);
    AWAIT("waiting for all to shift", all(GROUP, connection_warm));
    expect_one_peer();
    if (is_prolonged && kind <= SIMCARD_KILL)
        allow_queue_pairs(0);
    trial_plan_cut(kind, UINT32_MAX);
    /* Two have nothing on its way. */
    flows_run(connections, GROUP - 2, (struct flow){STAY_OPEN, kind ? cut : fail_over});
    if (is_prolonged)
        AWAIT("waiting for all to be on TCP", all(GROUP, connection_is_back_on_tcp));
    trial_renew_patience();
    allow_queue_pairs(simcard_plain().max_queue_pairs);
    trial_mend();
    AWAIT("waiting for all to return", all(GROUP, has_returned));
    expect_one_peer();
    flows_run(connections, GROUP, (struct flow){SHUT_DOWN, NULL});
    for (size_t i = 0; i < GROUP; i++)
        connection_expect_shifts(connections[i], 2, REASON_NONE);
    close_all(GROUP);
}
