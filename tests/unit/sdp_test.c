/* SDP against a scripted peer: what it refuses, what it costs, and when it gives up. */
#include "sdp/service/hosts.h"
#include "sdp/service/join.h"
#include "tests/link/script.h"

static enum reason read_greeting_with(size_t offset, uint8_t byte)
{
    struct cm_event event = {0};
    struct greeting greeting = greeting_refusal(REASON_NONE);

    memcpy(event.data, &greeting, sizeof greeting);
    event.data[offset] = byte;
    return greeting_read(&event, &greeting);
}

static void judges_greetings(void)
{
    const size_t refusal = offsetof(struct greeting, refusal);

    CU_ASSERT_EQUAL(read_greeting_with(CM_DATA_SIZE - 1, 1), REASON_NONE);
    CU_ASSERT_EQUAL(read_greeting_with(0, 0), REASON_NO_PEER);
    CU_ASSERT_EQUAL(read_greeting_with(offsetof(struct greeting, version), 1), REASON_VERSION);
    CU_ASSERT_EQUAL(read_greeting_with(refusal, REASON_MEMLOCK), REASON_MEMLOCK);
    CU_ASSERT_EQUAL(read_greeting_with(refusal, 200), REASON_NO_PEER);
}

static void the_listener_is_silent_until_the_hello(void)
{
    uint8_t message[64];

    puppet_open(false, true, NULL);
    at_start = simcard_count();
    join_seek(link_of(puppet.peer), &(struct handshake_request){0});
    let_card_answer(150);
    CU_ASSERT(puppet.tally.messages == 0 && count_reads() == 0);
    puppet_say_hello();
    CU_ASSERT(puppet.tally.chunks[MID_HELLO_ACK] == 1 && puppet.tally.chunks[MID_SEEK] == 1);
    expect_end(REASON_NONE);

    puppet_open(false, true, NULL);
    puppet_deliver(message, puppet_compose(message, NULL, MID_DATA, NULL, 0));
    expect_end(REASON_PROTOCOL);

    puppet_open(false, true, NULL);
    puppet.bufs = CREDITS_FIRST_MIN - 1;
    puppet_say_hello();
    expect_end(REASON_PROTOCOL);
}

#define IN_CHUNK(field) (sizeof(struct bsdh) + offsetof(struct chunk, field))

static void refuses_each_wrong_header_field(void)
{
    static const struct {
        size_t offset;
        uint8_t flipped;
    } faults[] = {
        {offsetof(struct bsdh, mid), MID_DATA ^ MID_ABORT_CONN},
        {offsetof(struct bsdh, mid), MID_DATA ^ MID_HELLO},
        {offsetof(struct bsdh, mid), 2},
        {offsetof(struct bsdh, flags), 1},
        {offsetof(struct bsdh, bufs) + 1, BANK_BUFFERS},
        {offsetof(struct bsdh, length) + 3, 2},
        {offsetof(struct bsdh, mseq) + 3, 4},
        {offsetof(struct bsdh, mseq_ack) + 3, 4},
        {IN_CHUNK(mid), 2},
        {IN_CHUNK(channel), 0x80},
        {IN_CHUNK(channel) + 1, 1},
        {IN_CHUNK(channel) + 1, 2},
        {IN_CHUNK(length) + 3, 1},
        {IN_CHUNK(length) + 3, 2},
        {IN_CHUNK(consumed) + 3, 1},
    };
    uint8_t message[64];

    for (size_t i = 0; i <= COUNT_OF(faults); i++) {
        open_channel(false);

        const size_t length = puppet_compose(message, puppet.channel, MID_DATA, "x", 1);

        if (i < COUNT_OF(faults))
            message[faults[i].offset] ^= faults[i].flipped;
        puppet_deliver(message, length);
        expect_end(i < COUNT_OF(faults) ? REASON_PROTOCOL : REASON_NONE);
    }
}

static void refuses_wrong_lengths(void)
{
    uint8_t message[BUFFER_LEAST + 1];

    open_channel(false);
    puppet_deliver(bytes, sizeof(struct bsdh) - 1);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    puppet_compose(message, puppet.channel, MID_DATA, NULL, 0);
    ((struct bsdh *)message)->length = htobe32(sizeof(struct bsdh));
    puppet_deliver(message, sizeof(struct bsdh));
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    puppet_deliver(message,
                   puppet_compose(message, puppet.channel, MID_DATA, bytes, puppet_room() + 1));
    expect_end(REASON_PROTOCOL);
}

static void refuses_messages_out_of_turn(void)
{
    open_channel(false);
    say_control(MID_DISCONN, CONTROL_SHUTDOWN);
    say_data(0, 1);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    say_control(MID_CONTROL, CONTROL_LEAVE);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    for (int i = 0; i <= CONTROL_BACKLOG; i++)
        say_control(MID_CONTROL, CONTROL_OFFER);
    expect_end(REASON_PROTOCOL);
}

static void refuses_wrong_sizes_and_joins(void)
{
    const struct amount too_large = {htobe32(BUFFER_MOST + 1)};
    const struct ch_rcv_buf_ack in_the_past = {htobe32(4096), 0};
    const struct join joins[] = {{.window = htobe32(WINDOW)},
                                 {.channel = htobe16(1), .window = htobe32(WINDOW_MIN - 1)},
                                 {.channel = htobe16(1), .window = htobe32(WINDOW), .refusal = 1}};

    open_channel(false);
    say_amount(MID_WINDOW_ACK, 2 * WINDOW);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    say_amount(MID_WINDOW, WINDOW - 1);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    say_amount(MID_WINDOW, UINT32_MAX);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    puppet_post(NULL, MID_CH_RCV_BUF, &too_large, sizeof too_large);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    puppet_post(NULL, MID_CH_RCV_BUF_ACK, &in_the_past, sizeof in_the_past);
    expect_end(REASON_PROTOCOL);
    for (size_t i = 0; i < COUNT_OF(joins); i++) {
        open_channel(false);
        puppet_post(NULL, MID_JOIN, &joins[i], sizeof *joins);
        expect_end(REASON_PROTOCOL);
    }
}

static void a_window_grows_only_if_the_socket_lets_it(void)
{
    for (int may_grow = 0; may_grow < 2; may_grow++) {
        open_channel(false);
        puppet.channel->may_grow = may_grow;
        say_amount(MID_WINDOW, 2 * WINDOW);
        CU_ASSERT_EQUAL(puppet.tally.amounts[MID_WINDOW_ACK], WINDOW << may_grow);
        CU_ASSERT_EQUAL(puppet.channel->receive_window, WINDOW << may_grow);
        say_amount(MID_WINDOW, WINDOW);
        CU_ASSERT_EQUAL(puppet.channel->receive_window, WINDOW);
        expect_end(REASON_NONE);
    }
}

/* The writer has been idle, and has filled its first window before this program has looked. */
static void a_window_that_was_given_up_unseen_grows_only_as_asked(void)
{
    const struct amount given_up = {htobe32(WINDOW)};

    open_channel(false);
    say_amount(MID_WINDOW, 4 * WINDOW);
    puppet_post(puppet.channel, MID_WINDOW, &given_up, sizeof given_up);
    say_amount(MID_WINDOW, 2 * WINDOW);
    CU_ASSERT_EQUAL(puppet.tally.amounts[MID_WINDOW_ACK], 2 * WINDOW);
    expect_end(REASON_NONE);
}

static void keeps_what_came_before_an_overrun(void)
{
    open_channel(false);
    while (puppet.channel->failure == REASON_NONE) {
        say_data(0, 400);
        puppet_complete(PAIR_SEND_SLOTS);
    }
    CU_ASSERT_EQUAL(receive_bytes(MIB), WINDOW / 400 * 400);
    expect_end(REASON_PROTOCOL);
}

static void a_ping_pong_message_is_one_request(void)
{
    open_channel(false);
    for (uint32_t round = 1; round <= 1000; round++) {
        send_bytes(1);
        puppet_complete(1);
        say_data(round, 1);
        receive_bytes(1);
        puppet_wait(MILLISECOND);
    }
    CU_ASSERT_EQUAL(puppet.tally.messages, 1000);
    CU_ASSERT_EQUAL(count_reads(), 0);
    /* The card counts those of the puppet too. */
    CU_ASSERT(simcard_count().signalled - at_start.signalled <= 2 * 1000 / PAIR_SIGNAL_EVERY + 2);
    CU_ASSERT_EQUAL(puppet.channel->released, 1000);
    expect_end(REASON_NONE);
}

static void writes_merge_only_behind_one_in_flight(void)
{
    open_channel(false);
    for (int i = 0; i < 10; i++) {
        send_bytes(64);
        puppet_complete(2);
    }
    CU_ASSERT_EQUAL(puppet.tally.messages, 10);
    for (int i = 0; i < 100; i++)
        send_bytes(4);
    CU_ASSERT(puppet.tally.messages == 11 && puppet.channel->holding);
    puppet_wait(MILLISECOND);
    CU_ASSERT(puppet.tally.messages == 12 && puppet.tally.payload == puppet.channel->sent);
    expect_end(REASON_NONE);
}

/* Time stands still and the card completes nothing. */
static void with_no_delay_a_byte_waits_only_for_credit(void)
{
    static const size_t sizes[] = {1, 64, 600, 5000};

    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        open_channel(i % 2);
        puppet.channel->no_delay = true;
        while (puppet.tally.payload == puppet.channel->sent)
            CU_ASSERT_EQUAL_FATAL(send_bytes(sizes[i / 2]), sizes[i / 2]);
        CU_ASSERT(sdp_credits(puppet.peer) < CREDITS_LOW);
        say_data(0, 0);
        CU_ASSERT_EQUAL(puppet.tally.payload, puppet.channel->sent);
        expect_end(REASON_NONE);
    }
}

static void a_software_device_corks_a_long_burst_despite_no_delay(void)
{
    open_channel(false);
    puppet.channel->no_delay = puppet.peer->base.sends_on_this_core = true;
    for (unsigned sent = 1; sent <= 8; sent++) {
        send_bytes(4);
        CU_ASSERT_EQUAL(puppet.tally.messages, sent);
    }
    for (int i = 0; i < 50; i++)
        send_bytes(4);
    CU_ASSERT(puppet.tally.messages <= 9 && puppet.channel->holding);
    puppet_wait(MILLISECOND);
    CU_ASSERT_EQUAL(puppet.tally.payload, puppet.channel->sent);
    expect_end(REASON_NONE);
}

/* No time passes after the credits come, so no timer can stand in for the wake-up. */
static void the_service_is_woken_for_that_credit(void)
{
    for (int iwarp = 0; iwarp < 2; iwarp++) {
        open_channel(iwarp);
        CU_ASSERT_EQUAL(send_bytes(20000), 20000);
        let_card_answer(1);
        CU_ASSERT(puppet.tally.payload < 20000);
        grant();
        puppet_wait(0);
        CU_ASSERT_EQUAL(puppet.tally.payload, 20000);
        expect_end(REASON_NONE);
    }
}

static void only_the_first_look_after_a_receive_skips_the_queue(void)
{
    for (int armed = 0; armed < 2; armed++) {
        open_channel(false);
        say_data(0, 1);
        receive_bytes(1);
        puppet_post(puppet.channel, MID_DATA, "x", 1);
        if (armed) {
            puppet.channel->ops->arm(puppet.channel, CHANNEL_OUT);
        } else {
            look(CHANNEL_OUT);
            CU_ASSERT_EQUAL(puppet.channel->arrived, 1);
        }
        look(CHANNEL_OUT);
        CU_ASSERT_EQUAL(puppet.channel->arrived, 2);
        expect_end(REASON_NONE);
    }
}

/* However many credits the control messages before it have taken. */
static void the_first_send_takes_an_eighth_of_the_window(void)
{
    for (int posts = 0; posts <= CONTROL_BACKLOG; posts++) {
        open_channel(false);
        for (int i = 0; i < posts; i++)
            post(CONTROL_OFFER);
        CU_ASSERT(send_bytes(MIB) >= puppet.channel->receive_window / 8);
        expect_end(REASON_NONE);
    }
}

static void closing_messages_need_no_credit(void)
{
    static const uint32_t closing[] = {CONTROL_STOP, CONTROL_SHUTDOWN, CONTROL_RETURN,
                                       CONTROL_KEPT, CONTROL_LEAVE,    CONTROL_REPLAY,
                                       CONTROL_END};

    for (int iwarp = 0; iwarp < 2; iwarp++) {
        open_channel(iwarp);
        use_up_credits();
        for (int i = 0; i < (int)COUNT_OF(closing); i++) {
            post(closing[i]);
            CU_ASSERT_FALSE(puppet.channel->delivered);
            let_card_answer(i == 0 ? 10 : 0);
            CU_ASSERT(comes_to_be_delivered());
            CU_ASSERT_EQUAL(__builtin_popcount(puppet_mailbox()->posted), i + 1);
        }
        expect_end(REASON_NONE);
    }
}

static void a_mailbox_counts_only_once_it_is_announced(void)
{
    struct control_message message;

    open_channel(false);
    sdp_channel_of(puppet.channel)->mailbox->posted = 1;
    say_data(0, 0);
    CU_ASSERT_FALSE(puppet.channel->has_control);
    puppet.flags = BSDH_SPILLING;
    say_data(0, 0);
    CU_ASSERT(puppet.channel->ops->take_control(puppet.channel, &message) &&
              message.type == CONTROL_RETURN);
    say_data(0, 0);
    CU_ASSERT_FALSE(puppet.channel->has_control);
    expect_end(REASON_NONE);
}

/* A program may ask once only, so the channel must have found out by itself. */
static void delivery_shows_unasked_after_a_shutdown(void)
{
    for (int iwarp = 0; iwarp < 2; iwarp++) {
        open_channel(iwarp);
        send_bytes(5000);
        post(CONTROL_SHUTDOWN);
        CU_ASSERT_FALSE(puppet.channel->delivered);
        let_card_answer(300);
        look(CHANNEL_DELIVERY);
        CU_ASSERT(puppet.channel->delivered && puppet.channel->released == 0);
        expect_end(REASON_NONE);
    }
}

static void on_iwarp_only_a_read_shows_delivery(void)
{
    open_channel(true);
    send_bytes(10);
    puppet_complete(2);
    look(CHANNEL_DELIVERY);
    CU_ASSERT(!puppet.channel->delivered && count_reads() == 1);
    puppet_complete(1);
    look(CHANNEL_DELIVERY);
    CU_ASSERT(puppet.channel->delivered);
    expect_end(REASON_NONE);
}

static void a_probe_follows_an_unanswered_hello(void)
{
    at_start = simcard_count();
    puppet_open(true, true, NULL);
    for (int waited = 0; waited < 250; waited++)
        puppet_wait(MILLISECOND);
    CU_ASSERT(puppet.tally.chunks[MID_HELLO] == 1 && count_reads() == 1);
    CU_ASSERT(time_to_failure(true) >= 10 * SECOND);
    puppet_say_hello();
    CU_ASSERT(puppet_join(WINDOW) && puppet.channel->writable);
    expect_end(REASON_NONE);

    puppet_open(true, true, NULL);
    CU_ASSERT(time_to_failure(false) <= 1500 * MILLISECOND);
    expect_end(REASON_LINK_FAILED);
}

static void silence_fails_the_link_in_time(void)
{
    for (int iwarp = 0; iwarp < 2; iwarp++) {
        open_channel(iwarp);
        send_bytes(1);

        const uint64_t waited = time_to_failure(false);

        CU_ASSERT(waited > SECOND && waited <= 1500 * MILLISECOND);
        CU_ASSERT_FALSE(puppet.channel->hung_up);
        expect_end(REASON_LINK_FAILED);

        open_channel(iwarp);
        while (send_bytes(MIB) > 0)
            continue;
        time_to_failure(true);
        CU_ASSERT(!has_failed() && !puppet.channel->writable);
        CU_ASSERT(time_to_failure(false) <= 1500 * MILLISECOND);
        expect_end(REASON_LINK_FAILED);

        open_channel(iwarp);
        advertise();
        CU_ASSERT(time_to_failure(false) <= 1500 * MILLISECOND);
        expect_end(REASON_LINK_FAILED);
    }
}

static void only_the_other_ends_leaving_is_a_hang_up(void)
{
    for (int iwarp = 0; iwarp < 2; iwarp++) {
        open_channel(iwarp);
        puppet_announce(CM_DISCONNECTED);
        expect_hang_up(true);

        open_channel(iwarp);
        puppet_say(MID_ABORT_CONN, NULL, 0);
        CU_ASSERT(puppet.peer->failure == REASON_NONE && puppet.tally.chunks[MID_ABORT_CONN] == 1);
        expect_hang_up(true);

        open_channel(iwarp);
        puppet_announce(CM_NO_DEVICE);
        expect_hang_up(false);

        open_channel(iwarp);
        send_bytes(1);
        puppet_break(IBV_WC_WR_FLUSH_ERR);
        expect_hang_up(iwarp);

        open_channel(iwarp);
        send_bytes(1);
        puppet_break(IBV_WC_RETRY_EXC_ERR);
        expect_hang_up(false);

        open_channel(iwarp);
        puppet.channel->ops->fail(puppet.channel, REASON_LINK_FAILED);
        puppet_announce(CM_DISCONNECTED);
        expect_hang_up(false);
    }
}

static void an_end_that_only_reads_stays_settled(void)
{
    struct sequence *mseq;

    open_channel(false);
    mseq = &puppet.peer->mseq;
    /* Each round stands for 2^30 updates, all acknowledged. */
    for (int round = 0; round < 4; round++) {
        mseq->confirmed = mseq->sent += UINT32_C(1) << 30;
        puppet.heard = (uint32_t)mseq->sent;
        mseq->limit = mseq->sent + puppet.bufs;
        say_data(0, 1);
        puppet_wait(100 * MILLISECOND);
        look(CHANNEL_DELIVERY);
        CU_ASSERT(puppet.channel->delivered);
    }
    expect_end(REASON_NONE);
}

static uint64_t pause_after(unsigned misses, struct handshake_request request)
{
    return hosts_next_call(&(struct host){.misses = misses}, &request);
}

static void the_pause_between_tries_has_bounds(void)
{
    CU_ASSERT_EQUAL(pause_after(0, (struct handshake_request){0}), 0);
    CU_ASSERT_EQUAL(pause_after(1, (struct handshake_request){0}), 4 * MILLISECOND);
    CU_ASSERT_EQUAL(pause_after(1000, (struct handshake_request){0}), 3 * SECOND);
    CU_ASSERT_EQUAL(pause_after(1000, (struct handshake_request){.is_brief = true}), 4 * SECOND);
    CU_ASSERT_EQUAL(pause_after(1000, (struct handshake_request){.is_expected = true}),
                    400 * MILLISECOND);
}

UNIT_MAIN(TEST(judges_greetings), TEST(the_listener_is_silent_until_the_hello),
          TEST(refuses_each_wrong_header_field), TEST(refuses_wrong_lengths),
          TEST(refuses_messages_out_of_turn), TEST(refuses_wrong_sizes_and_joins),
          TEST(a_window_grows_only_if_the_socket_lets_it),
          TEST(a_window_that_was_given_up_unseen_grows_only_as_asked),
          TEST(keeps_what_came_before_an_overrun), TEST(a_ping_pong_message_is_one_request),
          TEST(writes_merge_only_behind_one_in_flight),
          TEST(with_no_delay_a_byte_waits_only_for_credit),
          TEST(a_software_device_corks_a_long_burst_despite_no_delay),
          TEST(the_service_is_woken_for_that_credit),
          TEST(only_the_first_look_after_a_receive_skips_the_queue),
          TEST(the_first_send_takes_an_eighth_of_the_window), TEST(closing_messages_need_no_credit),
          TEST(a_mailbox_counts_only_once_it_is_announced),
          TEST(delivery_shows_unasked_after_a_shutdown), TEST(on_iwarp_only_a_read_shows_delivery),
          TEST(a_probe_follows_an_unanswered_hello), TEST(silence_fails_the_link_in_time),
          TEST(only_the_other_ends_leaving_is_a_hang_up),
          TEST(an_end_that_only_reads_stays_settled), TEST(the_pause_between_tries_has_bounds))
