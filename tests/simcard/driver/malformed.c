/*
 * A bad message resets its connection. If it breaks SDP's rules it ends that peer too, and if only
 * the stream's, it harms no other connection.
 */
#include "tests/simcard/driver/chunks.h"
#include "tests/simcard/driver/flow.h"

#include <errno.h>
#include <string.h>

/* Bytes of payload that make a Data message as long as one that holds a note. */
#define PAYLOAD sizeof(struct wire_control)

/* From unknown_note on, only the stream can tell. */
#define FAULTS(X)         \
    X(unknown_message)    \
    X(second_hello)       \
    X(unknown_flag)       \
    X(wrong_length)       \
    X(truncated)          \
    X(chunk_too_long)     \
    X(unknown_channel)    \
    X(payload_for_nobody) \
    X(repeated_sequence)  \
    X(skipped_sequence)   \
    X(future_ack)         \
    X(credits_taken_back) \
    X(consumed_too_much)  \
    X(unasked_rd_compl)   \
    X(unasked_wr_compl)   \
    X(send_sm_with_body)  \
    X(sink_beyond_stream) \
    X(recall_of_future)   \
    X(unasked_window_ack) \
    X(huge_window)        \
    X(huge_buffers)       \
    X(second_join_ack)    \
    X(advert_of_nothing)  \
    X(half_a_note)        \
    X(unknown_note)       \
    X(second_shift)       \
    X(second_proof)       \
    X(second_offer)       \
    X(unasked_ready)      \
    X(replay_too_early)   \
    X(end_too_early)      \
    X(unasked_kept)       \
    X(stop_beyond_stream)

enum fault {
#define X(name) FAULT_##name,
    FAULTS(X)
#undef X
    FAULT_COUNT
};

static enum fault fault;
static uint8_t marked[PAYLOAD];
static uint32_t marked_at; /* on the channel */
static _Atomic bool spoilt;

/* The marked chunk is the last of its message. */
static void retype(struct simcard_message *message, struct chunk *chunk, uint8_t mid, size_t body)
{
    struct bsdh *const bsdh = (struct bsdh *)message->bytes;

    chunk->mid = mid;
    chunk->length = htobe32(body);
    message->length = (uint8_t *)chunk_body(chunk) + body - message->bytes;
    bsdh->mid = ((const struct chunk *)(bsdh + 1))->mid;
    bsdh->length = htobe32(message->length);
}

static void replace(struct simcard_message *message, struct chunk *chunk, enum mid mid,
                    const void *body, size_t length)
{
    retype(message, chunk, mid, length);
    memcpy(chunk_body(chunk), body, length);
}

static void make_amount(struct simcard_message *message, struct chunk *chunk, enum mid mid,
                        uint32_t bytes)
{
    replace(message, chunk, mid, &(struct amount){htobe32(bytes)}, sizeof(struct amount));
}

static __be32 moved(__be32 number, uint32_t by)
{
    return htobe32(be32toh(number) + by);
}

static void spoil_header(struct simcard_message *message)
{
    struct bsdh *const bsdh = (struct bsdh *)message->bytes;

    switch (fault) {
    case FAULT_unknown_flag:
        bsdh->flags = 1U << trial.seed % 7;
        break;
    case FAULT_wrong_length:
        bsdh->length = moved(bsdh->length, 1U << trial.seed % 32);
        break;
    case FAULT_truncated:
        message->length = trial.seed % HEADERS_SIZE;
        bsdh->length = htobe32(message->length);
        break;
    case FAULT_repeated_sequence:
        bsdh->mseq = moved(bsdh->mseq, UINT32_MAX);
        break;
    case FAULT_skipped_sequence:
        bsdh->mseq = moved(bsdh->mseq, 1);
        break;
    case FAULT_future_ack:
        bsdh->mseq_ack = moved(bsdh->mseq_ack, 1000);
        break;
    default:
        bsdh->mseq_ack = moved(bsdh->mseq_ack, -be16toh(bsdh->bufs) - 1000U);
    }
}

/* These messages name an offset, and one that is merely stale would be dropped. */
static void spoil_zero_copy(struct simcard_message *message, struct chunk *chunk)
{
    switch (fault) {
    case FAULT_unasked_rd_compl:
        make_amount(message, chunk, MID_RDMA_RD_COMPL, 1);
        chunk->consumed = moved(chunk->consumed, 1);
        break;
    case FAULT_unasked_wr_compl:
        make_amount(message, chunk, MID_RDMA_WR_COMPL, 1);
        chunk->consumed = htobe32(marked_at);
        break;
    case FAULT_send_sm_with_body:
        make_amount(message, chunk, MID_SEND_SM, 1);
        break;
    case FAULT_sink_beyond_stream:
        replace(message, chunk, MID_SINK_AVAIL, &(struct avail){.length = htobe32(1)},
                sizeof(struct avail));
        chunk->consumed = moved(chunk->consumed, 1);
        break;
    case FAULT_recall_of_future:
        retype(message, chunk, MID_RECALL, 0);
        chunk->consumed = htobe32(marked_at + 1);
        break;
    case FAULT_advert_of_nothing:
        replace(message, chunk, MID_SRC_AVAIL, &(struct avail){0}, sizeof(struct avail));
        chunk->consumed = htobe32(marked_at);
        break;
    default:
        spoil_header(message);
    }
}

static void spoil_chunk(struct simcard_message *message, struct chunk *chunk)
{
    const struct join join = {.channel = htobe16(1), .window = htobe32(WINDOW_MIN)};

    switch (fault) {
    case FAULT_unknown_message:
        retype(message, chunk, 0x33, PAYLOAD);
        break;
    case FAULT_second_hello:
        retype(message, chunk, MID_HELLO, PAYLOAD);
        break;
    case FAULT_chunk_too_long:
        chunk->length = moved(chunk->length, 1U << trial.seed % 32);
        break;
    case FAULT_unknown_channel:
        chunk->channel = htobe16(16U << trial.seed % 12);
        break;
    case FAULT_payload_for_nobody:
        chunk->channel = 0;
        break;
    case FAULT_consumed_too_much:
        chunk->consumed = moved(chunk->consumed, 1 << 24);
        break;
    case FAULT_unasked_window_ack:
        make_amount(message, chunk, MID_WINDOW_ACK, 1 << 20);
        break;
    case FAULT_huge_window:
        make_amount(message, chunk, MID_WINDOW, UINT32_MAX);
        break;
    case FAULT_huge_buffers:
        chunk->channel = 0;
        make_amount(message, chunk, MID_CH_RCV_BUF, UINT32_MAX);
        break;
    case FAULT_second_join_ack:
        replace(message, chunk, MID_JOIN_ACK, &join, sizeof join);
        break;
    case FAULT_half_a_note:
        retype(message, chunk, MID_CONTROL, PAYLOAD / 2);
        break;
    default:
        spoil_zero_copy(message, chunk);
    }
}

static void make_note(struct simcard_message *message, struct chunk *chunk)
{
    static const struct control_message notes[FAULT_COUNT] = {
        [FAULT_unknown_note] = {0x7777, {0}},
        [FAULT_second_shift] = {CONTROL_SHIFT, {1}},
        [FAULT_second_proof] = {CONTROL_PROOF, {1}},
        [FAULT_second_offer] = {CONTROL_OFFER, {0}},
        [FAULT_unasked_ready] = {CONTROL_READY, {0}},
        [FAULT_replay_too_early] = {CONTROL_REPLAY, {0}},
        [FAULT_end_too_early] = {CONTROL_END, {0}},
        [FAULT_unasked_kept] = {CONTROL_KEPT, {0}},
        [FAULT_stop_beyond_stream] = {CONTROL_STOP, {UINT64_C(1) << 40}},
    };
    const struct wire_control note = {.type = htobe32(notes[fault].type),
                                      .value = {htobe64(notes[fault].value[0])}};

    replace(message, chunk, MID_CONTROL, &note, sizeof note);
}

static bool ends_peer(void)
{
    return fault < FAULT_unknown_note;
}

static void spoil_marked(struct simcard_message *message)
{
    EACH_CHUNK (chunk, message) {
        if (chunk_carries(chunk, marked, PAYLOAD)) {
            (ends_peer() ? spoil_chunk : make_note)(message, chunk);
            spoilt = true;
            return;
        }
    }
}

static void expect_reset(struct end *end)
{
    uint8_t buffer[PAYLOAD];
    const ssize_t count = end_receive(end, buffer, sizeof buffer, 0);

    EXPECT(count < 0 && errno == ECONNRESET, "the %s's read gave %zd (%s), not a reset", end->name,
           count, strerror(errno));
}

static void expect_unharmed(struct connection *connection)
{
    flow_run(connection, (struct flow){SHUT_DOWN, NULL});
    connection_expect_rdma(connection, REASON_NONE);
}

void run_malformed(void)
{
    static const char *const names[] = {
#define X(name) #name,
        FAULTS(X)
#undef X
    };
    struct connection *const bystander = connection_open_elsewhere();
    struct connection *const sibling = connection_open(NEITHER);
    struct connection *const connection = connection_open(NEITHER);
    struct end *const sender = &connection->ends[chance_below(&trial.chance, 2)];
    uint8_t buffer[PAYLOAD];

    fault = chance_below(&trial.chance, FAULT_COUNT);
    trial_saw("%s", names[fault]);
    connection_shift(bystander);
    connection_shift(sibling);
    connection_shift(connection);
    end_fill(sender, 0, marked, sizeof marked);
    marked_at = (uint32_t)end_record(sender).sent[PATH_BCOPY];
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

    if (!ends_peer())
        expect_unharmed(sibling);
    connection_close(sibling);
    expect_unharmed(bystander);
    connection_close(bystander);
}
