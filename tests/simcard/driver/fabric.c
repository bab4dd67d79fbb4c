/* A link that could not be relied on is found out before anything depends on it. */
#include "link/link.h"
#include "sdp/wire.h"
#include "tests/simcard/driver/flow.h"

static _Atomic bool proof_was_announced;

static void watch_for_proof(struct simcard_message *message)
{
    if (message->bytes[0] != MID_NOTES)
        return;

    const struct wire_note *const notes = (const void *)(message->bytes + sizeof(struct bsdh));

    for (size_t i = 0; i < (message->length - sizeof(struct bsdh)) / sizeof *notes; i++)
        if (be32toh(notes[i].type) == NOTE_PROOF)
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

void run_fabric(void)
{
    const enum reason expected = spoil_fabric();
    struct connection *const connection = connection_open(NEITHER);

    AWAIT("waiting for the link to be given up", has_given_up(connection, expected));
    flow_run(connection, (struct flow){SHUT_DOWN, NULL});
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++)
        EXPECT(end_record(end).carrier == CARRIER_TCP, "the %s left TCP", end->name);
    /* Whoever joins two links could answer that note itself, so the digest must fail first. */
    EXPECT(!proof_was_announced || tuning_pick(trial.seed).shift_after == 0,
           "the digest of another link was believed");
    if (proof_was_announced)
        trial_saw("proof-refused");
    connection_close(connection);
}
