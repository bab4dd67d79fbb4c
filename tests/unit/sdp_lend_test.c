/* The writer that lends its bytes from a shelf, against a scripted reader. */
#include "config/config.h"
#include "sdp/growth.h"
#include "tests/link/script.h"

#define LOAN (100 * KIB)

/* The offset at which the test proper begins. */
static uint64_t start;

static void say_all_is_read(uint64_t offset)
{
    say_data((uint32_t)offset, 0);
    let_card_finish();
}

/* Lending begins after a window of bulk, which makes the buffers grow. */
static void open_after_bulk(unsigned card)
{
    open_card(card);
    for (unsigned answered = 0; puppet.channel->sent < WINDOW ||
                                puppet.peer->sizes.far < 16 * KIB ||
                                puppet.position < puppet.channel->sent;) {
        if (puppet.position == puppet.channel->sent)
            send_bytes(32 * KIB);
        let_card_answer(1);
        if (answered < heard(MID_CH_RCV_BUF)) {
            const struct ch_rcv_buf_ack ack = {htobe32(puppet.tally.amounts[MID_CH_RCV_BUF]),
                                               htobe32(puppet.limit + 1)};

            answered += puppet_post(NULL, MID_CH_RCV_BUF_ACK, &ack, sizeof ack);
        }
        say_all_is_read(puppet.position);
    }
    give_credits();
    let_card_answer(10);
    start = puppet.channel->sent;
    puppet.tally = (struct puppet_tally){0};
}

static size_t lend(size_t length)
{
    struct cursor from = cursor_of(puppet_bytes(puppet.channel->sent), length);
    const struct supply supply = supply_of(&from);

    look(CHANNEL_OUT);
    return puppet.channel->ops->lend(puppet.channel, &supply);
}

static void open_with_loan(unsigned card)
{
    open_after_bulk(card);
    CU_ASSERT_EQUAL_FATAL(lend(LOAN), LOAN);
}

/* Whether an advert that has been heard still leads to the right bytes. */
static bool is_on_shelf(unsigned index)
{
    const struct extent *const advert = &puppet.tally.sources[index % PUPPET_SOURCES];

    puppet_read(advert, advert->offset, advert->end - advert->offset);
    return puppet_holds(advert->offset, advert->end - advert->offset);
}

static void expect_all_to_be_pushed(void)
{
    give_credits();
    CU_ASSERT(puppet.position == puppet.channel->sent && comes_to_be_delivered());
    CU_ASSERT_EQUAL(puppet.peer->lent, 0);
    say_all_is_read(puppet.position);
    CU_ASSERT(puppet.channel->released == puppet.channel->sent && puppet.channel->writable);
    expect_end(REASON_NONE);
}

static void nothing_is_lent_before_the_bulk_has_shown_itself(void)
{
    open_channel(false);
    CU_ASSERT(lend(LOAN) == 0 && simcard_count().pinned == at_start.pinned);
    expect_end(REASON_NONE);
}

/* The reader lags by a write, so the ring never starts afresh, and some writes wrap round. */
static void lent_bytes_stay_put_until_they_are_fetched(void)
{
    unsigned checked = 0;

    open_with_loan(0);
    for (uint64_t round = 1; round <= 20; round++) {
        const unsigned earlier = heard(MID_SRC_AVAIL);

        CU_ASSERT_EQUAL_FATAL(lend(LOAN), LOAN);
        while (checked < earlier)
            CU_ASSERT(is_on_shelf(checked++));
        say_read(start + round * LOAN);
        let_card_finish();
    }
    CU_ASSERT(checked > 20 && puppet.tally.flags[MID_SRC_AVAIL] == CHUNK_LENT);
    say_read(puppet.channel->sent);
    CU_ASSERT(comes_to_be_delivered() && puppet.tally.payload == 0 && heard(MID_RECALL) == 0);
    expect_end(REASON_NONE);
}

static void a_fetch_of_a_part_wakes_a_writer_whose_shelf_is_full(void)
{
    open_after_bulk(0);
    CU_ASSERT(lend(WINDOW) == WINDOW && !puppet.channel->writable && lend(LOAN) == 0);

    const uint32_t pulse = fall_asleep(CHANNEL_OUT);

    post_read(0, start + WINDOW / 2);
    CU_ASSERT(is_woken(pulse));
    CU_ASSERT(lend(LOAN) == LOAN && is_on_shelf(heard(MID_SRC_AVAIL) - 1));
    expect_end(REASON_NONE);
}

static void a_trailer_is_lent_but_a_run_of_small_writes_is_not(void)
{
    open_with_loan(0);
    CU_ASSERT(send_bytes(2) == 2 && heard(MID_SRC_AVAIL) == 2 && is_on_shelf(1));
    for (int i = 0; i < 10; i++)
        CU_ASSERT_EQUAL(send_bytes(2), 2);
    puppet.channel->ops->flush(puppet.channel);
    CU_ASSERT(heard_at(MID_RECALL, 1, start + 1));
    expect_all_to_be_pushed();
}

/* Its card takes them, so they outlive the writer, whose program does nothing more. */
static void a_stopped_reader_has_the_bytes_pushed(void)
{
    EACH_CARD (card) {
        open_with_loan(card);
        let_card_answer((unsigned)settings.stall_timeout_ms - 1);
        CU_ASSERT(heard(MID_RECALL) == 0 && !puppet.channel->delivered);
        let_card_answer(1);
        CU_ASSERT(heard_at(MID_RECALL, 1, start + 1) && puppet.position == start + LOAN);
        CU_ASSERT(time_to_failure(true) >= 10 * SECOND);
        CU_ASSERT(is_on_shelf(0));
        expect_all_to_be_pushed();
    }
}

static void no_more_is_lent_than_a_stopped_reader_could_be_brought(void)
{
    open_after_bulk(0);
    puppet.withholds_credits = true;
    while (sdp_credits(puppet.peer) > CREDITS_SCARCE)
        say_at(MID_SINK_AVAIL_CANCEL, 0);
    CU_ASSERT_EQUAL(lend(WINDOW), SDP_QUEUE_MAX);
    expect_end(REASON_NONE);
}

static void asking_for_delivery_has_the_bytes_pushed(void)
{
    open_with_loan(0);
    CU_ASSERT(comes_to_be_delivered() && heard_at(MID_RECALL, 1, start + 1));
    expect_all_to_be_pushed();
}

static void a_decline_has_the_rest_pushed_and_makes_lending_rarer(void)
{
    open_with_loan(0);
    say_read(start + 1000);
    say_at(MID_SEND_SM, start + 1000);
    CU_ASSERT(heard_at(MID_RECALL, 1, start + 1000) && puppet.tally.payload == LOAN - 1000);
    CU_ASSERT_EQUAL(lend(LOAN), 0);
    expect_all_to_be_pushed();
}

static void answers_that_cross_a_recall_cost_nothing(void)
{
    open_with_loan(0);
    post(CONTROL_OFFER);
    CU_ASSERT_EQUAL(puppet.position, start + LOAN);
    CU_ASSERT_EQUAL(lend(LOAN), LOAN);
    say_read(start + 1000);
    say_at(MID_SEND_SM, start + 1000);
    CU_ASSERT(heard(MID_RECALL) == 1 && puppet.channel->released == start + 1000);
    CU_ASSERT(is_on_shelf(0) && is_on_shelf(1) && comes_to_be_delivered());
    expect_all_to_be_pushed();
}

static void what_is_fetched_while_a_recall_waits_is_not_pushed(void)
{
    for (size_t fetched = LOAN / 2; fetched <= LOAN; fetched += LOAN / 2) {
        open_with_loan(0);
        withhold_credits();
        look(CHANNEL_DELIVERY);
        say_read(start + fetched);
        say_at(MID_SEND_SM, start + fetched);
        CU_ASSERT(heard(MID_RECALL) == 0 && send_bytes(10) == 10);
        give_credits();
        CU_ASSERT(heard_at(MID_RECALL, 1, start + fetched));
        CU_ASSERT_EQUAL(puppet.tally.payload, LOAN - fetched + 10);
        expect_all_to_be_pushed();
    }
}

static void a_push_that_runs_out_of_credits_skips_what_was_fetched(void)
{
    open_with_loan(0);
    puppet.withholds_credits = true;
    while (sdp_credits(puppet.peer) > KEEP_ALWAYS + 2)
        say_at(MID_SINK_AVAIL_CANCEL, 0);
    look(CHANNEL_DELIVERY);
    CU_ASSERT(heard(MID_RECALL) == 1 && puppet.position > start + 1 &&
              puppet.position < start + LOAN / 2);
    say_read(start + LOAN / 2);
    give_credits();
    CU_ASSERT(heard_at(MID_RECALL, 2, start + LOAN / 2));
    expect_all_to_be_pushed();
}

static void a_shutdown_follows_the_lent_bytes(void)
{
    open_with_loan(0);
    withhold_credits();
    post(CONTROL_SHUTDOWN);
    let_card_answer(50);
    CU_ASSERT(heard(MID_DISCONN) == 0 && puppet_mailbox()->posted == 0 && !comes_to_be_delivered());
    give_credits();
    CU_ASSERT(heard(MID_DISCONN) == 1 && puppet.position == start + LOAN);
    CU_ASSERT(comes_to_be_delivered() && puppet.channel->stranded == 0);
    expect_end(REASON_NONE);
}

static void a_leave_by_mailbox_strands_them_for_the_replay(void)
{
    EACH_CARD (card) {
        open_with_loan(card);
        withhold_credits();
        post(CONTROL_LEAVE);
        let_card_answer(10);
        CU_ASSERT(comes_to_be_delivered() && puppet_mailbox()->posted != 0);
        CU_ASSERT_EQUAL(puppet.channel->stranded, LOAN - 1);
        say_read(start + 1000);
        CU_ASSERT(puppet.channel->stranded == LOAN - 1000 && reclaims(start + 1000, start + LOAN));
        say_read(start + 2000);
        give_credits();
        CU_ASSERT(puppet.tally.payload == 0 && is_on_shelf(0));
        expect_end(REASON_NONE);
    }
}

static void a_cut_link_strands_them_too(void)
{
    open_with_loan(0);
    say_read(start + 1000);
    puppet_break(IBV_WC_RETRY_EXC_ERR);
    look(CHANNEL_OUT);
    CU_ASSERT(!puppet.channel->delivered && puppet.channel->stranded == LOAN - 1000);
    CU_ASSERT(puppet.peer->lent == 0 && reclaims(start + 1000, start + LOAN));
    expect_end(REASON_LINK_FAILED);
}

static void the_shelf_lasts_until_the_reader_is_past_it(void)
{
    open_with_loan(0);

    const uint64_t pinned = simcard_count().pinned;

    CU_ASSERT(comes_to_be_delivered());
    say_all_is_read(start + LOAN - 1);
    CU_ASSERT(!puppet.channel->ops->tidy(puppet.channel) && is_on_shelf(0));
    say_all_is_read(start + LOAN);
    CU_ASSERT(puppet.channel->ops->tidy(puppet.channel));
    CU_ASSERT_EQUAL(simcard_count().pinned, pinned - WINDOW);
    expect_end(REASON_NONE);
}

static void it_grows_with_the_window_as_far_as_memory_allows(void)
{
    for (size_t spare = 0; spare < 2 * MIB; spare += MIB / 2) {
        struct simcard_settings card = simcard_plain();
        const size_t size = spare == 0 ? WINDOW : spare == 3 * MIB / 2 ? MIB : spare;

        open_after_bulk(0);
        while (puppet.channel->sent < 2 * MIB && lend(LOAN) > 0) {
            say_read(puppet.channel->sent);
            let_card_finish();
        }
        card.max_pinned = simcard_count().pinned + spare;
        simcard_configure(&card);
        growth_set_window(own(), 2 * MIB);
        CU_ASSERT(lend(LOAN) == LOAN && own()->shelf.size == size);
        CU_ASSERT(is_on_shelf(heard(MID_SRC_AVAIL) - 1));
        expect_end(REASON_NONE);
    }
}

static void it_outlasts_its_channel_until_the_reader_has_heard(void)
{
    open_with_loan(0);

    const uint64_t pinned = simcard_count().pinned;
    struct channel *const channel = puppet.channel;

    CU_ASSERT(reclaims(start, start + LOAN));
    channel->peer->ops->destroy(channel);
    puppet.channel = puppet.channels[0] = NULL;
    let_card_answer(10);
    CU_ASSERT(heard(MID_ABORT_CONN) == 1 && is_on_shelf(0));
    puppet_post(channel, MID_ABORT_CONN, NULL, 0);
    let_card_answer(50);
    CU_ASSERT_EQUAL(simcard_count().pinned, pinned - WINDOW);
    expect_end(REASON_NONE);
}

static void an_offer_that_crosses_a_loan_is_not_used(void)
{
    open_with_loan(0);
    say_sink(start, MIB);
    CU_ASSERT_FALSE(try_write(MIB, false));
    say_read(start + LOAN);
    CU_ASSERT_FALSE(try_write(MIB, false));
    say_sink(start + LOAN, MIB);
    CU_ASSERT(try_write(MIB, false) && puppet_holds(start + LOAN, MIB));
    expect_end(REASON_NONE);
}

static void a_write_that_was_cut_short_awaits_the_promised_offer(void)
{
    open_after_bulk(0);
    CU_ASSERT_EQUAL(lend(MIB), WINDOW);
    post_read(CHUNK_REQ_PIPE, start + WINDOW);

    const uint32_t pulse = fall_asleep(CHANNEL_OUT);

    CU_ASSERT_FALSE(puppet.channel->writable);
    post_sink(start + WINDOW, MIB);
    CU_ASSERT(is_woken(pulse) && try_write(MIB, false));
    expect_end(REASON_NONE);
}

UNIT_MAIN(TEST(nothing_is_lent_before_the_bulk_has_shown_itself),
          TEST(lent_bytes_stay_put_until_they_are_fetched),
          TEST(a_fetch_of_a_part_wakes_a_writer_whose_shelf_is_full),
          TEST(a_trailer_is_lent_but_a_run_of_small_writes_is_not),
          TEST(a_stopped_reader_has_the_bytes_pushed),
          TEST(no_more_is_lent_than_a_stopped_reader_could_be_brought),
          TEST(asking_for_delivery_has_the_bytes_pushed),
          TEST(a_decline_has_the_rest_pushed_and_makes_lending_rarer),
          TEST(answers_that_cross_a_recall_cost_nothing),
          TEST(what_is_fetched_while_a_recall_waits_is_not_pushed),
          TEST(a_push_that_runs_out_of_credits_skips_what_was_fetched),
          TEST(a_shutdown_follows_the_lent_bytes),
          TEST(a_leave_by_mailbox_strands_them_for_the_replay), TEST(a_cut_link_strands_them_too),
          TEST(the_shelf_lasts_until_the_reader_is_past_it),
          TEST(it_grows_with_the_window_as_far_as_memory_allows),
          TEST(it_outlasts_its_channel_until_the_reader_has_heard),
          TEST(an_offer_that_crosses_a_loan_is_not_used),
          TEST(a_write_that_was_cut_short_awaits_the_promised_offer))
