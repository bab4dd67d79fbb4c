/* A channel that could not be relied on is found out before anything depends on it. */
#include "tests/simcard/driver/chunks.h"
#include "tests/simcard/driver/flow.h"

static _Atomic bool proof_was_announced;

static void watch_for_proof(struct simcard_message *message)
{
    EACH_CHUNK (chunk, message)
        if (chunk_is_control(chunk, CONTROL_PROOF))
            proof_was_announced = true;
}

static bool has_given_up(struct connection *connection, enum reason expected)
{
    EXPECT(!connection_warm(connection), "the connection shifted");
    return end_record(&connection->ends[CONNECTOR]).reason == expected ||
           end_record(&connection->ends[ACCEPTOR]).reason == expected;
}

/* Returns the reason for which the connection must stay on TCP. */
static enum reason spoil_fabric(void)
{
    trial.card.remaps_ports = trial.card.iwarp;
    trial.card.port_mtu[0] = trial.card.port_mtu[1] = 4096;
    trial.card.hop_mtu = 512;
    simcard_configure(&trial.card);
    simcard_tap(watch_for_proof);
    trial_saw(trial.card.iwarp ? "remapped-port" : "narrow-hop");
    return trial.card.iwarp ? REASON_UNPROVEN : REASON_LINK_FAILED;
}

static void repair_fabric(struct connection *connection)
{
    trial.card.remaps_ports = false;
    trial.card.hop_mtu = 4096;
    simcard_configure(&trial.card);
    AWAIT("waiting for a later handshake", connection_is_on_rdma(connection));
    flow_run(connection, (struct flow){SHUT_DOWN, NULL});
    connection_check_counts(connection);
    trial_saw("repaired");
}

static void expect_path_to_fit(struct connection *connection)
{
    connection_shift(connection);
    flow_run(connection, (struct flow){SHUT_DOWN, NULL});
    connection_check_counts(connection);
    trial_saw("narrow-path");
}

static void expect_tcp_until_repaired(struct connection *connection, enum reason expected)
{
    const bool is_repaired = chance_one_in(&trial.chance, 2);

    AWAIT("waiting for the link to be given up", has_given_up(connection, expected));
    flow_run(connection, (struct flow){is_repaired ? STAY_OPEN : SHUT_DOWN, NULL});
    connection_expect_tcp(connection);
    /* Whoever joins two channels could answer that note itself, so the digest must fail first. */
    EXPECT(!proof_was_announced || tuning_pick(trial.seed).shift_after == 0,
           "the digest of another link was believed");
    if (proof_was_announced)
        trial_saw("proof-refused");
    if (is_repaired)
        repair_fabric(connection);
}

void run_fabric(void)
{
    const enum reason expected = spoil_fabric();
    struct connection *const connection = connection_open(NEITHER);

    if (trial.card.infiniband)
        expect_path_to_fit(connection);
    else
        expect_tcp_until_repaired(connection, expected);
    connection_close(connection);
}
