/* What the settings and the sockets' options make of a queue pair. */
#include "tests/simcard/driver/chunks.h"
#include "tests/simcard/driver/flow.h"

#include <errno.h>

#define MARK_SIZE 40
#define ZCOPY_CALL ((size_t)1 << 20)

#define SHORT_TIMEOUT_MS 100
#define LONG_TIMEOUT_MS 6000

/* The card rounds a time-out down by up to half, so the default one takes longer than this. */
#define SOONER_THAN_DEFAULT (600 * MILLISECOND)

static const struct choice {
    const char *name;
    int setting; /* or -1 */
    int sockets[SIDES];
    int expected[SIDES];
} choices[] = {
    {"no-class", -1, {0, 0}, {0, 0}},
    {"setting", 104, {0, 0}, {104, 104}},
    {"setting-over-socket", 104, {40, 72}, {104, 104}},
    {"zero-over-socket", 0, {40, 72}, {0, 0}},
    {"connector-only", -1, {40, 0}, {40, 40}},
    {"acceptor-only", -1, {0, 72}, {72, 72}},
    {"each-its-own", -1, {40, 72}, {40, 72}},
};

static uint8_t mark[MARK_SIZE];
static _Atomic int marked_class;

static const struct choice *choice_for(uint64_t seed)
{
    return &choices[seed % COUNT_OF(choices)];
}

void prepare_classes(uint64_t seed)
{
    if (choice_for(seed)->setting >= 0)
        trial_set_number("SHUNT_RDMA_TOS", (uint64_t)choice_for(seed)->setting);
}

static void note_class(struct simcard_message *message)
{
    EACH_CHUNK (chunk, message)
        if (chunk_carries(chunk, mark, sizeof mark))
            marked_class = simcard_traffic_class(message->from);
}

/* -1 if the bytes went by TCP. */
static int class_of(struct end *end)
{
    uint8_t buffer[MARK_SIZE];

    marked_class = -1;
    end_fill(end, 0, mark, sizeof mark);
    simcard_tap(note_class);
    EXPECT(end_send(end, buffer, sizeof buffer, 0) == sizeof buffer, "send: %s", strerror(errno));
    end_catch_up(end->peer);
    simcard_tap(NULL);
    return marked_class;
}

static void expect_classes(struct connection *connection, const int expected[SIDES])
{
    for (enum side side = CONNECTOR; side < SIDES; side++) {
        struct end *const end = &connection->ends[side];
        /* On InfiniBand both ends use the one path, which the accepting end has asked for. */
        const int wanted =
            trial.card.infiniband ? SIMCARD_SERVICE_LEVEL(expected[ACCEPTOR]) : expected[side];
        int found;

        AWAIT("waiting for the shift",
              connection_is_on_rdma(connection) && (found = class_of(end)) >= 0);
        EXPECT(found == wanted, "the %s's packets have class %d, not %d", end->name, found, wanted);
    }
}

static bool has_used_zero_copy(struct end *writer)
{
    return end_record(writer).sent[PATH_ZCOPY] >= ZCOPY_CALL;
}

/* Only mailboxes need their Writes in order, and a peer has had its page since it was made. */
static void expect_relaxed_ordering(struct end *writer)
{
    const struct simcard_counters before = simcard_count();

    EXPECT(before.relaxed_registrations >= 2 * SIDES, "the buffers are strictly ordered");
    trial.step = "waiting for zero copy";
    flow_pour_until(writer, ZCOPY_CALL, has_used_zero_copy);

    const struct simcard_counters after = simcard_count();
    const uint64_t count = after.registrations - before.registrations;

    EXPECT(count > 0 && after.relaxed_registrations - before.relaxed_registrations == count,
           "memory for bulk is strictly ordered");
}

void run_classes(void)
{
    static const int later[SIDES] = {136, 136};
    const struct choice *const choice = choice_for(trial.seed);
    struct connection *const first = connection_open_in_classes(choice->sockets);
    struct connection *const second = connection_open_in_classes(choice->sockets);

    trial_saw("%s", choice->name);
    expect_classes(first, choice->expected);
    expect_classes(second, choice->expected);
    for (enum side side = CONNECTOR; side < SIDES; side++)
        end_set_class(&second->ends[side], later[side]);
    expect_classes(second, choice->setting < 0 ? later : choice->expected);
    expect_classes(first, choice->expected);
    connection_expect_rdma(first, REASON_NONE);
    flow_run(second, (struct flow){SHUT_DOWN, NULL});
    connection_close(second);
    connection_close(first);
}

void run_hints(void)
{
    struct connection *const first = connection_open(NEITHER);
    struct connection *const second = connection_open_elsewhere();

    connection_shift(first);
    connection_shift(second);
    EXPECT(simcard_count().vectors_used == (1U << SIMCARD_VECTORS) - 1,
           "four completion queues do not use four vectors");
    expect_relaxed_ordering(&first->ends[chance_below(&trial.chance, 2)]);
    connection_close(second);
    connection_close(first);
}

static uint64_t timeout_for(uint64_t seed)
{
    return seed % 2 ? SHORT_TIMEOUT_MS : LONG_TIMEOUT_MS;
}

void prepare_timeout(uint64_t seed)
{
    trial_set_number("SHUNT_LINK_TIMEOUT_MS", timeout_for(seed));
}

/* A busy machine can only make it late, so no one seed has to be early. */
void run_timeout(void)
{
    struct connection *const connection = connection_open(NEITHER);
    const uint64_t timeout = timeout_for(trial.seed) * MILLISECOND;

    AWAIT("waiting for the shift", connection_is_on_rdma(connection));
    trial_plan_cut(SIMCARD_SILENCE, UINT32_MAX);

    const uint64_t start = clock_now();

    simcard_cut();
    AWAIT("waiting for the link to be given up", connection_is_back_on_tcp(connection));

    const uint64_t waited = clock_now() - start;
    const char *const kind = trial.card.iwarp ? "iwarp" : "roce";

    if (timeout > SOONER_THAN_DEFAULT) {
        EXPECT(waited >= timeout / 2, "it was given up after %" PRIu64 " ms", waited / MILLISECOND);
        trial_saw("later-on-%s", kind);
    } else if (waited < SOONER_THAN_DEFAULT) {
        trial_saw("sooner-on-%s", kind);
    }
    trial_mend();
    connection_check_counts(connection);
    connection_close(connection);
}
