/* Connections that share a peer. It needs the simulated card. */
#include "sdp/service/join.h"
#include "tests/link/fixture.h"

#define IDLE_PEER_MOST (64 * KIB)

struct connection {
    struct end a, b;
};

static struct connection others[40];

/* Connections of different traffic classes have different peers. */
static void open_others(size_t count, int traffic_class)
{
    for (struct connection *each = others; each < others + count; each++) {
        ends_describe(&each->a, &each->b);
        each->a.request.traffic_class = each->b.request.traffic_class = traffic_class;
        CU_ASSERT_FATAL(ends_connect(&each->a, &each->b));
        CU_ASSERT_FATAL(end_peer(&each->a) == end_peer(&others->a) &&
                        end_peer(&each->b) == end_peer(&others->b));
    }
}

static void close_others(size_t count)
{
    for (struct connection *each = others; each < others + count; each++) {
        end_close(&each->a);
        end_close(&each->b);
    }
}

static void open_shared(size_t count)
{
    CU_ASSERT_FATAL(EVENTUALLY(SIMCARD(simcard_count)().pinned == 0));
    open_link();
    open_others(count, PAIR_NO_CLASS);
    CU_ASSERT_FATAL(count == 0 || end_peer(&a) == end_peer(&others->a));
}

static void close_shared(size_t count)
{
    for (struct connection *each = others; each < others + count; each++)
        CU_ASSERT(failure_of(&each->a) == REASON_NONE && failure_of(&each->b) == REASON_NONE);
    close_others(count);
    close_sound_link();
}

static bool has_been_sought(const struct end *caller)
{
    service_pause();

    const bool has = join_find_hint(&caller->request, false) != NULL;

    service_resume();
    return has;
}

/* A caller whose Seek is late would make a call. */
static void further_connections_join_the_peer_and_pin_nothing(void)
{
    open_shared(0);

    const struct simcard_counters before = SIMCARD(simcard_count)();

    for (struct connection *each = others; each < others + COUNT_OF(others); each++) {
        ends_describe(&each->a, &each->b);
        end_start(&each->a);
        CU_ASSERT_FATAL(EVENTUALLY(has_been_sought(&each->b)));
        end_start(&each->b);
        CU_ASSERT_FATAL(!end_await_handshake(&each->a) && !end_await_handshake(&each->b));
        CU_ASSERT(each->a.channel->peer == a.channel->peer &&
                  each->b.channel->peer == b.channel->peer);
        CU_ASSERT(
            memcmp(each->a.channel->identity, each->b.channel->identity, PEER_IDENTITY_SIZE) == 0);
        CU_ASSERT(memcmp(each->a.channel->identity, a.channel->identity, PEER_IDENTITY_SIZE) != 0);
        CU_ASSERT(passes(&each->a, &each->b, 100) && passes(&each->b, &each->a, 100));
    }

    const struct simcard_counters after = SIMCARD(simcard_count)();

    CU_ASSERT(after.queue_pairs == 2 && after.completion_queues == 2);
    CU_ASSERT(after.registrations == before.registrations && after.pinned == before.pinned);
    close_shared(COUNT_OF(others));
}

static void a_caller_that_comes_first_is_sent_to_its_peer(void)
{
    open_shared(0);

    const uint64_t before = SIMCARD(simcard_count)().registrations;

    ends_describe(&others->a, &others->b);
    end_start(&others->b);
    CU_ASSERT(EVENTUALLY(SIMCARD(simcard_count)().registrations > before)); /* it has called */
    end_start(&others->a);
    CU_ASSERT_FATAL(!end_await_handshake(&others->a) && !end_await_handshake(&others->b));
    CU_ASSERT(others->a.channel->peer == a.channel->peer && passes(&others->a, &others->b, 100));
    CU_ASSERT(EVENTUALLY(SIMCARD(simcard_count)().queue_pairs == 2));
    close_shared(1);
}

static void a_channel_that_ends_leaves_the_others_and_frees_its_number(void)
{
    open_shared(0);
    for (int round = 0; round < 20; round++) {
        struct end *const leaver = round % 2 ? &others->a : &others->b;
        struct end *const left = round % 2 ? &others->b : &others->a;

        open_others(1, PAIR_NO_CLASS);
        send_some(leaver, 30000);
        send_some(left, 30000);
        end_close(leaver);
        CU_ASSERT(AWAIT(left, CHANNEL_IN, channel->failure == REASON_LINK_FAILED));
        end_close(left);
        CU_ASSERT(passes(&a, &b, 100) && passes(&b, &a, 100));
    }
    CU_ASSERT(EVENTUALLY(end_peer(&a)->used_numbers == 1 && end_peer(&b)->used_numbers == 1));
    close_shared(0);
}

static void readers_that_stop_hold_up_no_other_channel(void)
{
    struct flow writer = {.end = &a, .to_send = 2 * MIB, .write_size = 50000};
    struct flow reader = {.end = &b, .to_receive = 2 * MIB};

    open_shared(4);
    for (size_t i = 0; i < 4; i++)
        CU_ASSERT_FATAL(fill_window(&others[i].a, 100 << 3 * i));
    for (int round = 0; round < 100; round++)
        CU_ASSERT_FATAL(passes(&a, &b, 100) && passes(&b, &a, 100));
    writer.to_receive = reader.to_send = LOOK(&b, channel->sent);
    CU_ASSERT(flows_run(&writer, &reader));
    for (struct connection *each = others; each < others + 4; each++)
        CU_ASSERT(take_exactly(&each->b, LOOK(&each->a, channel->sent), CHANNEL_CONSUME));
    close_shared(4);
}

static struct {
    uint32_t from; /* a queue pair, until the tap has done its work */
    size_t bytes_ahead;
    struct chunk forgery;
} tapped;

static const char request[] = "a request";

static void count_until_request(struct simcard_message *message)
{
    if (message->from != tapped.from)
        return;
    if (memmem(message->bytes, message->length, request, sizeof request))
        tapped.from = 0;
    else
        tapped.bytes_ahead += message->length;
}

static void bulk_does_not_starve_a_request(void)
{
    struct cursor from = cursor_of(request, sizeof request);

    open_shared(4);
    end_stop(&b, true);
    for (size_t i = 0; i < 4; i++)
        CU_ASSERT(send_some(&others[i].a, MIB) >= SDP_QUEUE_MAX);
    tapped.from = end_peer(&a)->pair.qp->qp_num;
    SIMCARD(simcard_tap)(count_until_request);
    CU_ASSERT_EQUAL(CALL(&a, send, &from), sizeof request);
    end_stop(&b, false);
    CU_ASSERT(AWAIT(&b, CHANNEL_IN, channel->arrived == sizeof request));
    SIMCARD(simcard_tap)(NULL);
    /* What had a credit already, and then a turn for each of the others. */
    CU_ASSERT(tapped.from == 0 && tapped.bytes_ahead <= (BANK_BUFFERS + 4) * BUFFER_LEAST);
    close_shared(4);
}

static void a_shutdown_reaches_a_stopped_peer_when_others_have_the_credits(void)
{
    struct control_message message;

    open_shared(1);
    end_stop(&b, true);
    CU_ASSERT_EQUAL(send_some(&a, 100), 100);
    CU_ASSERT(send_some(&others->a, MIB) >= SDP_QUEUE_MAX);
    CU_ASSERT(EVENTUALLY(sdp_credits(end_peer(&a)) <= KEEP_ALWAYS));
    post(&a, CONTROL_SHUTDOWN, 0);
    CU_ASSERT(AWAIT(&a, CHANNEL_DELIVERY, channel->delivered));
    CU_ASSERT_EQUAL(end_peer(&a)->spills.written, 1);
    end_stop(&b, false);
    CU_ASSERT(AWAIT(&b, CHANNEL_IN, channel->has_control) && LOOK(&b, channel->arrived) == 100);
    CU_ASSERT(CALL(&b, take_control, &message) && message.type == CONTROL_SHUTDOWN);
    CU_ASSERT(take_exactly(&others->b, LOOK(&others->a, channel->sent), CHANNEL_CONSUME));
    CU_ASSERT(passes(&b, &a, 100));
    close_shared(1);
}

/* It takes the place of a message with 100 bytes of payload. Its body is zeros. */
static void forge(struct simcard_message *message)
{
    struct bsdh *const bsdh = (struct bsdh *)message->bytes;

    if (message->from != tapped.from || message->length != HEADERS_SIZE + 100)
        return;
    tapped.from = 0;
    message->length = (uint32_t)HEADERS_SIZE + be32toh(tapped.forgery.length);
    bsdh->mid = tapped.forgery.mid;
    bsdh->length = htobe32(message->length);
    memcpy(bsdh + 1, &tapped.forgery, sizeof tapped.forgery);
    memset(message->bytes + HEADERS_SIZE, 0, 100);
}

static void suffer(uint8_t mid, bool names_channel, uint32_t length)
{
    open_others(2, 8);
    tapped.from = end_peer(&others->a)->pair.qp->qp_num;
    tapped.forgery =
        (struct chunk){.mid = mid,
                       .channel = names_channel ? sdp_channel_of(others->a.channel)->far_number : 0,
                       .length = htobe32(length),
                       .consumed = htobe32(1)};
    SIMCARD(simcard_tap)(forge);
    CU_ASSERT_EQUAL(send_some(&others->a, 100), 100);
    for (struct connection *each = others; each < others + 2; each++) {
        CU_ASSERT_FATAL(AWAIT(&each->b, CHANNEL_IN, channel->failure == REASON_PROTOCOL));
        CU_ASSERT_FATAL(AWAIT(&each->a, CHANNEL_IN, channel->failure == REASON_LINK_FAILED));
        CU_ASSERT_EQUAL(LOOK(&each->b, channel->arrived), 0);
    }
    SIMCARD(simcard_tap)(NULL);
    close_others(2);
    CU_ASSERT(passes(&a, &b, 100) && passes(&b, &a, 100));
}

static void a_malformed_chunk_costs_only_that_peers_channels(void)
{
    static const uint8_t of_channels[] = {MID_DATA,          MID_DISCONN,   MID_SEND_SM,
                                          MID_RDMA_RD_COMPL, MID_SRC_AVAIL, MID_SRC_AVAIL_CANCEL,
                                          MID_CONTROL,       MID_JOIN_ACK,  MID_WINDOW,
                                          MID_WINDOW_ACK,    MID_ABORT_CONN};
    static const uint8_t of_peers[] = {MID_HELLO,      MID_HELLO_ACK,      MID_SEEK, MID_JOIN,
                                       MID_CH_RCV_BUF, MID_CH_RCV_BUF_ACK, 0x7f};

    open_shared(0);
    for (size_t i = 0; i < COUNT_OF(of_channels); i++) {
        suffer(of_channels[i], true, 3);
        suffer(of_channels[i], false, 4);
    }
    for (size_t i = 0; i < COUNT_OF(of_peers); i++) {
        suffer(of_peers[i], false, 3);
        suffer(of_peers[i], true, 4);
    }
    close_shared(0);
}

/* Larger writes would go by zero copy, which needs no buffers. */
static bool has_grown_after_bulk(void)
{
    const uint64_t end = LOOK(&a, channel->sent) + MIB;
    struct flow writer = {.end = &a, .to_send = end, .write_size = 32 * KIB};
    struct flow reader = {.end = &b, .to_receive = end, .read_size = 64 * KIB};

    CU_ASSERT_FATAL(flows_run(&writer, &reader));
    return end_peer(&a)->outbox.banks.now.size > 16 * KIB && end_peer(&a)->sizes.far > 16 * KIB;
}

/* The card counts what both ends pin. */
static void buffers_grow_for_bulk_and_shrink_when_idle(void)
{
    card_settings.pins_queues = true;
    SIMCARD(simcard_configure)(&card_settings);
    open_shared(0);

    const uint64_t idle = SIMCARD(simcard_count)().pinned;

    CU_ASSERT(idle <= 2 * IDLE_PEER_MOST);
    for (int round = 0; round < 2; round++) {
        CU_ASSERT(EVENTUALLY(has_grown_after_bulk()));
        CU_ASSERT(SIMCARD(simcard_count)().most_pinned >= idle + 2 * BANK_BUFFERS * 16 * KIB);
        CU_ASSERT(EVENTUALLY(SIMCARD(simcard_count)().pinned == idle));
    }
    CU_ASSERT(passes(&a, &b, 30000));
    close_shared(0);
}

UNIT_MAIN(TEST(further_connections_join_the_peer_and_pin_nothing),
          TEST(a_caller_that_comes_first_is_sent_to_its_peer),
          TEST(a_channel_that_ends_leaves_the_others_and_frees_its_number),
          TEST(readers_that_stop_hold_up_no_other_channel), TEST(bulk_does_not_starve_a_request),
          TEST(a_shutdown_reaches_a_stopped_peer_when_others_have_the_credits),
          TEST(a_malformed_chunk_costs_only_that_peers_channels),
          TEST(buffers_grow_for_bulk_and_shrink_when_idle))
