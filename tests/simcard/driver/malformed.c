/* A malformed or out-of-turn message resets its connection, and harms no other. */
#include "link/link.h"
#include "sdp/wire.h"
#include "tests/simcard/driver/flow.h"

#include <errno.h>
#include <string.h>

/* Bytes of payload that make a Data message as long as one that holds a note. */
#define PAYLOAD (sizeof(struct bsdh) + sizeof(struct wire_note) - sizeof(struct data_header))

#define FAULTS(X)        \
    X(unknown_message)   \
    X(second_hello)      \
    X(wrong_length)      \
    X(truncated)         \
    X(repeated_sequence) \
    X(skipped_sequence)  \
    X(future_ack)        \
    X(consumed_too_much) \
    X(unasked_rd_compl)  \
    X(unasked_send_sm)   \
    X(advert_of_nothing) \
    X(half_a_note)       \
    X(unknown_note)      \
    X(second_shift)      \
    X(second_proof)      \
    X(stop_beyond_stream)

enum fault {
#define X(name) FAULT_##name,
    FAULTS(X)
#undef X
    FAULT_COUNT
};

static enum fault fault;
static uint8_t marked[PAYLOAD];
static _Atomic bool spoilt;

static void retype(struct simcard_message *message, enum mid mid, size_t length)
{
    struct bsdh *const bsdh = (struct bsdh *)message->bytes;

    bsdh->mid = mid;
    bsdh->length = htobe32(length);
    message->length = length;
}

static void make_note(struct simcard_message *message, uint32_t type, uint64_t value)
{
    const struct wire_note note = {.type = htobe32(type), .value = {htobe64(value)}};

    retype(message, MID_NOTES, sizeof(struct bsdh) + sizeof note);
    memcpy(message->bytes + sizeof(struct bsdh), &note, sizeof note);
}

static __be32 moved(__be32 number, uint32_t by)
{
    return htobe32(be32toh(number) + by);
}

static void spoil(struct simcard_message *message, union header *header)
{
    switch (fault) {
    case FAULT_unknown_message:
        header->bsdh.mid = 0x33;
        break;
    case FAULT_second_hello:
        header->bsdh.mid = MID_HELLO;
        break;
    case FAULT_wrong_length:
        header->bsdh.length = moved(header->bsdh.length, 1U << trial.seed % 32);
        break;
    case FAULT_truncated:
        retype(message, MID_DATA, trial.seed % sizeof header->data);
        break;
    case FAULT_repeated_sequence:
        header->bsdh.mseq = moved(header->bsdh.mseq, UINT32_MAX);
        break;
    case FAULT_skipped_sequence:
        header->bsdh.mseq = moved(header->bsdh.mseq, 1);
        break;
    case FAULT_future_ack:
        header->bsdh.mseq_ack = moved(header->bsdh.mseq_ack, 1000);
        break;
    case FAULT_consumed_too_much:
        header->data.consumed = moved(header->data.consumed, 1 << 24);
        break;
    case FAULT_unasked_rd_compl:
        retype(message, MID_RDMA_RD_COMPL, sizeof header->rd_compl);
        break;
    case FAULT_unasked_send_sm:
        retype(message, MID_SEND_SM, sizeof header->bsdh);
        break;
    case FAULT_advert_of_nothing:
        header->bsdh.mid = MID_SRC_AVAIL;
        header->src_avail.length = 0;
        break;
    case FAULT_half_a_note:
        retype(message, MID_NOTES, sizeof header->bsdh + sizeof(struct wire_note) / 2);
        break;
    case FAULT_unknown_note:
        make_note(message, 0x7777, 0);
        break;
    case FAULT_second_shift:
        make_note(message, NOTE_SHIFT, 1);
        break;
    case FAULT_second_proof:
        make_note(message, NOTE_PROOF, 1);
        break;
    default:
        make_note(message, NOTE_STOP, UINT64_C(1) << 40);
    }
}

static void spoil_marked(struct simcard_message *message)
{
    if (message->length == sizeof(struct data_header) + PAYLOAD &&
        memcmp(message->bytes + sizeof(struct data_header), marked, PAYLOAD) == 0) {
        spoil(message, (union header *)message->bytes);
        spoilt = true;
    }
}

static void expect_reset(struct end *end)
{
    uint8_t buffer[PAYLOAD];
    const ssize_t count = end_receive(end, buffer, sizeof buffer, 0);

    EXPECT(count < 0 && errno == ECONNRESET, "the %s's read gave %zd (%s), not a reset", end->name,
           count, strerror(errno));
}

void run_malformed(void)
{
    static const char *const names[] = {
#define X(name) #name,
        FAULTS(X)
#undef X
    };
    struct connection *const bystander = connection_open(NEITHER);
    struct connection *const connection = connection_open(NEITHER);
    struct end *const sender = &connection->ends[chance_below(&trial.chance, 2)];
    uint8_t buffer[PAYLOAD];

    fault = chance_below(&trial.chance, FAULT_COUNT);
    trial_saw("%s", names[fault]);
    connection_shift(bystander);
    connection_shift(connection);
    end_fill(sender, marked, sizeof marked);
    simcard_tap(spoil_marked);

    trial.step = "sending the bad message";
    EXPECT(end_send(sender, buffer, sizeof buffer, 0) == sizeof buffer, "send: %s",
           strerror(errno));
    if (chance_one_in(&trial.chance, 2))
        flow_run(bystander, (struct flow){STAY_OPEN, NULL});
    trial.step = "waiting for the reset";
    expect_reset(sender->peer);
    expect_reset(sender);
    EXPECT(spoilt && end_record(sender->peer).reason == REASON_PROTOCOL, "the reason is wrong");
    connection_close(connection);

    flow_run(bystander, (struct flow){SHUT_DOWN, NULL});
    connection_expect_rdma(bystander, REASON_NONE);
    connection_close(bystander);
}
