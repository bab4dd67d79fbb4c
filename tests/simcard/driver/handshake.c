/* The channel dies between two control messages, so its two ends disagree on how far they got. */
#include "tests/simcard/driver/chunks.h"
#include "tests/simcard/driver/connection.h"

#include <errno.h>
#include <string.h>

#define MESSAGE_SIZE 96

/* The last message to arrive. One direction is idle, so only the other sends a proof. */
static const struct moment {
    const char *name;
    enum control_type type;
    unsigned count;
} moments[] = {
    {"after-offer", CONTROL_OFFER, 2},        {"after-digest", CONTROL_DIGEST, 1},
    {"after-proof", CONTROL_PROOF, 1},        {"after-proof-ready", CONTROL_READY, 1},
    {"after-secret", CONTROL_SECRET, 1},      {"after-one-shift", CONTROL_SHIFT, 1},
    {"after-both-shifts", CONTROL_SHIFT, 2},  {"after-one-ready", CONTROL_READY, 2},
    {"after-both-readies", CONTROL_READY, 3},
};

static struct moment moment;

static void cut_at_moment(struct simcard_message *message)
{
    EACH_CHUNK (chunk, message)
        if (chunk_is_control(chunk, moment.type) && --moment.count == 0)
            simcard_cut();
}

static void pass_message(struct end *from)
{
    uint8_t bytes[MESSAGE_SIZE];

    EXPECT(end_send(from, bytes, sizeof bytes, 0) == sizeof bytes, "send: %s", strerror(errno));
    while (from->peer->received < from->sent)
        EXPECT(end_receive(from->peer, bytes, sizeof bytes, 0) > 0, "recv: %s", strerror(errno));
}

static bool passes_by_tcp(struct end *from)
{
    const uint64_t before = end_record(from).sent[PATH_TCP];

    pass_message(from);
    return end_record(from).sent[PATH_TCP] == before + MESSAGE_SIZE;
}

/* A writer that waits for READY gives up before the channel is known to be dead. */
static bool has_failed_over(struct end *busy)
{
    const bool is_on_tcp = passes_by_tcp(busy);
    const enum reason reason = end_record(busy).reason;

    return is_on_tcp &&
           (reason == REASON_LINK_FAILED || reason == REASON_STALL || reason == REASON_UNPROVEN);
}

void run_handshake(void)
{
    struct connection *const connection = connection_open(NEITHER);
    struct end *const busy = &connection->ends[chance_below(&trial.chance, 2)];
    uint8_t byte;

    moment = CHANCE_PICK(&trial.chance, moments);
    trial_saw("%s", moment.name);
    trial_plan_cut(SIMCARD_KILL + chance_below(&trial.chance, 3), UINT32_MAX);
    simcard_tap(cut_at_moment);
    pass_message(busy->peer);
    AWAIT("waiting for the cut", (pass_message(busy), simcard_count().cuts > 0));
    if (trial.card.cut != SIMCARD_KILL)
        AWAIT("waiting for the failover", has_failed_over(busy));
    trial.step = "ending the idle direction";
    if (chance_one_in(&trial.chance, 2))
        pass_message(busy->peer);
    EXPECT(shutdown(busy->peer->fd, SHUT_WR) == 0, "shutdown: %s", strerror(errno));
    EXPECT(end_receive(busy, &byte, 1, 0) == 0, "no clean end: %s", strerror(errno));
    if (trial.card.cut == SIMCARD_KILL)
        AWAIT("waiting for the next shift", !passes_by_tcp(busy));
    else
        EXPECT(passes_by_tcp(busy), "a dead channel took bytes");
    connection_check_counts(connection);
    connection_close(connection);
}
