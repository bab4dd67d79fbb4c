/* With the default stall timeout, a connection goes back to TCP and shifts again, time after time.
 */
#include "tests/simcard/driver/flow.h"

#include <errno.h>
#include <string.h>

#define ROUNDS 8
#define CUT_PACKETS_BITS 9

/* Each failure of a young channel doubles the wait for the next, which must fit into a round. */
#define MOST_CUTS 2

/* Up to 131 ms, which is on both sides of any patience that a writer can have earned. */
#define PAUSE_BITS 17

static void pause_thread(struct end *end)
{
    usleep((useconds_t)chance_scale(&(struct chance){end->pattern + end->sent}, PAUSE_BITS));
}

static bool has_overfilled(struct end *writer, uint64_t goal)
{
    uint8_t buffer[4096];

    while (writer->sent < goal && end_send(writer, buffer, sizeof buffer, MSG_DONTWAIT) > 0)
        continue;
    EXPECT(writer->sent >= goal || errno == EAGAIN, "send: %s", strerror(errno));
    return writer->sent >= goal || end_record(writer).sending_on == CARRIER_TCP;
}

/* Nobody reads, so the writer gets beyond its window only by TCP. */
static void stall(struct connection *connection)
{
    struct end *const writer = &connection->ends[chance_below(&trial.chance, 2)];
    const uint64_t goal = writer->sent + 4 * tuning_pick(trial.seed).window;

    AWAIT("waiting for the stall", has_overfilled(writer, goal));
    trial.step = "reading what was left unread";
    end_catch_up(writer->peer);
}

/* The cut may fall in the traffic, in a going back, or in the handshake that follows. */
static void cut_soon(void)
{
    static const enum simcard_cut kinds[] = {SIMCARD_KILL, SIMCARD_SILENCE, SIMCARD_ONE_WAY};

    trial_plan_cut(CHANCE_PICK(&trial.chance, kinds),
                   chance_scale(&trial.chance, CUT_PACKETS_BITS));
}

static void shift_again(struct connection *connection, uint32_t shifts_before)
{
    AWAIT("waiting for the next shift", connection_is_on_rdma(connection));
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++)
        EXPECT(end_record(end).shifts > shifts_before, "the %s has not counted a shift", end->name);
}

static uint32_t fewest_shifts(struct connection *connection)
{
    return (uint32_t)min_size(end_record(&connection->ends[CONNECTOR]).shifts,
                              end_record(&connection->ends[ACCEPTOR]).shifts);
}

static void go_round(struct connection *connection)
{
    const uint32_t before = fewest_shifts(connection);

    trial_renew_patience();
    if (simcard_count().cuts < MOST_CUTS && chance_one_in(&trial.chance, 3))
        cut_soon();
    if (chance_one_in(&trial.chance, 2))
        flow_run(connection, (struct flow){STAY_OPEN, pause_thread});
    if (fewest_shifts(connection) == before)
        stall(connection);
    flow_run(connection, (struct flow){STAY_OPEN, pause_thread});
    trial_mend();
    shift_again(connection, before);
}

void run_returns(void)
{
    struct connection *const connection = connection_open(NEITHER);
    const enum ending ending = flow_pick_ending();

    shift_again(connection, 0);
    for (int round = 0; round < ROUNDS; round++)
        go_round(connection);
    EXPECT(fewest_shifts(connection) > ROUNDS, "there were too few shifts");
    if (simcard_count().cuts > 0)
        trial_saw("shifted-after-cut");
    if (chance_one_in(&trial.chance, 4))
        cut_soon();
    flow_run(connection,
             (struct flow){ending, chance_one_in(&trial.chance, 4) ? end_escape : pause_thread});
    connection_check_counts(connection);
    connection_close(connection);
}
