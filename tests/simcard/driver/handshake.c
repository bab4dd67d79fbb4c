/* The link dies with an idle direction's READY under way, so its two ends disagree on the shift. */
#include "link/link.h"
#include "sdp/wire.h"
#include "tests/simcard/driver/connection.h"

#include <errno.h>
#include <string.h>

#define MESSAGE_SIZE 96

static uint32_t idle_writer;
static _Atomic bool is_lost;

/* Only the direction that has carried one message shifts right behind it. */
static void lose_idle_ready(struct simcard_message *message)
{
    struct wire_note note;

    if (message->bytes[0] != MID_NOTES)
        return;
    for (size_t at = sizeof(struct bsdh); at + sizeof note <= message->length; at += sizeof note) {
        memcpy(&note, message->bytes + at, sizeof note);
        if (be32toh(note.type) == NOTE_SHIFT && be64toh(note.value[0]) == MESSAGE_SIZE)
            idle_writer = message->from;
        if (be32toh(note.type) == NOTE_READY && message->to == idle_writer) {
            simcard_cut();
            is_lost = true;
        }
    }
}

static void pass_message(struct end *from)
{
    uint8_t bytes[MESSAGE_SIZE];

    EXPECT(end_send(from, bytes, sizeof bytes, 0) == sizeof bytes, "send: %s", strerror(errno));
    while (from->peer->received < from->sent)
        EXPECT(end_receive(from->peer, bytes, sizeof bytes, 0) > 0, "recv: %s", strerror(errno));
}

static bool has_failed_over(struct end *busy)
{
    pass_message(busy);
    return end_record(busy).reason == REASON_LINK_FAILED &&
           end_record(busy->peer).reason == REASON_LINK_FAILED;
}

void run_handshake(void)
{
    struct connection *const connection = connection_open(NEITHER);
    struct end *const busy = &connection->ends[chance_below(&trial.chance, 2)];
    uint8_t byte;

    trial.card.cut = SIMCARD_SILENCE;
    trial.card.cut_after = UINT32_MAX;
    simcard_configure(&trial.card);
    simcard_tap(lose_idle_ready);
    pass_message(busy->peer);
    AWAIT("waiting for the idle direction to shift", (pass_message(busy), is_lost));
    AWAIT("waiting for the failover", has_failed_over(busy));
    trial.step = "ending the idle direction";
    EXPECT(shutdown(busy->peer->fd, SHUT_WR) == 0, "shutdown: %s", strerror(errno));
    EXPECT(end_receive(busy, &byte, 1, 0) == 0, "no clean end: %s", strerror(errno));
    pass_message(busy);
    trial_saw("clean-end");
    connection_close(connection);
}
