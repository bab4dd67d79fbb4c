/* What must come before a stream dares to write a proof, or to expect one. */
#include "stream/stream.h"
#include "tests/unit/unit.h"

#define TEXT "sixteen bytes .."

struct end {
    struct stream stream;
    struct control_message posted[CONTROL_KEPT + 1]; /* the last of each type */
    bool has_failed;
};

static void step(struct end *end, struct stream_event event)
{
    struct stream_actions actions = {0};

    stream_step(&end->stream, &event, &actions);
    for (const struct stream_action *each = actions.list; each < actions.list + actions.count;
         each++) {
        if (each->type == ACTION_POST)
            end->posted[each->message.type] = each->message;
        end->has_failed |= each->type == ACTION_FAIL;
        CU_ASSERT_NOT_EQUAL(each->type, ACTION_RESET);
    }
}

static void look(struct end *end, const struct control_message *message)
{
    const struct tcp_input input = {.read = end->stream.rx.tcp_read};
    const struct tcp_output output = {.written = end->stream.tx.tcp_written};
    const struct look look = {.input = &input,
                              .output = &output,
                              .view.delivered = true,
                              .messages = message,
                              .message_count = message && message->type,
                              .may_offer = true,
                              .may_shift = true};

    step(end, (struct stream_event){EVENT_LOOK, .look = &look});
}

static void move(struct end *end, enum event_type type, const char *text)
{
    const struct cursor bytes = cursor_of((char *)text, strlen(text));

    step(end, (struct stream_event){type, .moved = {SOURCE_TCP, &bytes, bytes.left}});
}

static void begin(struct end *end, bool lossless, uint64_t nonce)
{
    *end = (struct end){0};
    stream_begin(&end->stream, &(struct stream_terms){.lossless = lossless,
                                                      .window = 65536,
                                                      .random.nonce = {nonce, nonce}});
    look(end, NULL);
}

/* Whether it gets as far as PROOF, when the reader has read `text` in place of TEXT. */
static bool announces_proof(struct end *writer, struct end *reader, const char *text)
{
    look(writer, &reader->posted[CONTROL_OFFER]);
    look(reader, &writer->posted[CONTROL_SAMPLE]);
    move(writer, EVENT_WROTE, TEXT);
    move(reader, EVENT_READ, text);
    look(writer, &reader->posted[CONTROL_DIGEST]);
    return writer->posted[CONTROL_PROOF].type;
}

static void only_the_same_bytes_lead_to_a_proof(void)
{
    struct end writer, reader;

    for (int lossless = 0; lossless < 2; lossless++) {
        begin(&writer, lossless, 1);
        begin(&reader, lossless, 2);
        CU_ASSERT(announces_proof(&writer, &reader, TEXT));
        look(&reader, &writer.posted[CONTROL_PROOF]);
        CU_ASSERT(reader.posted[CONTROL_READY].type);

        begin(&writer, lossless, 1);
        begin(&reader, lossless, 2);
        CU_ASSERT_FALSE(announces_proof(&writer, &reader, "sixteen bytes .!"));
        CU_ASSERT(writer.has_failed);
    }
}

/* The TCP peer echoes, and so does the channel. */
static void an_end_does_not_answer_itself(void)
{
    struct end end;

    for (int lossless = 0; lossless < 2; lossless++) {
        begin(&end, lossless, 1);
        CU_ASSERT_FALSE(announces_proof(&end, &end, TEXT));
        CU_ASSERT(end.has_failed);
    }
}

static void a_reader_expects_no_proof_from_one_who_lacks_the_bytes(void)
{
    struct end writer, reader;

    begin(&writer, true, 1);
    begin(&reader, true, 2);
    CU_ASSERT(announces_proof(&writer, &reader, TEXT));
    writer.posted[CONTROL_PROOF].value[2] = reader.posted[CONTROL_DIGEST].value[0];
    look(&reader, &writer.posted[CONTROL_PROOF]);
    CU_ASSERT_FALSE(reader.posted[CONTROL_READY].type);
    CU_ASSERT(reader.has_failed);
}

/* The other end's handshake may run out of time while the answer to it is on its way. */
static void a_hang_up_before_any_word_blames_no_link(void)
{
    for (int hung_up = 0; hung_up < 2; hung_up++) {
        const struct look look = {.view = {.failure = REASON_LINK_FAILED, .hung_up = hung_up}};
        struct end end;

        begin(&end, false, 1);
        step(&end, (struct stream_event){EVENT_LOOK, .look = &look});
        CU_ASSERT_EQUAL(end.stream.reason, hung_up ? REASON_NO_PEER : REASON_LINK_FAILED);
    }
}

UNIT_MAIN(TEST(only_the_same_bytes_lead_to_a_proof), TEST(an_end_does_not_answer_itself),
          TEST(a_reader_expects_no_proof_from_one_who_lacks_the_bytes),
          TEST(a_hang_up_before_any_word_blames_no_link))
