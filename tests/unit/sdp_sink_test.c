/* The reader that offers its buffer, against a scripted writer. */
#include "config/config.h"
#include "tests/link/script.h"

/* Lent, and fetched before the offer. */
#define START 5000

#define ROOM (300 * KIB)

static void open_after_loan(unsigned card, bool may_wait)
{
    open_card(card);
    say_advert(CHUNK_LENT, 0, START, FIRST);
    CU_ASSERT_FATAL(receives(1) && fetches(ROOM, may_wait, START - 1));
}

static void open_with_offer(unsigned card)
{
    open_after_loan(card, true);
    CU_ASSERT_FATAL(puppet.channel->invites && try_read(ROOM, true));
    CU_ASSERT(heard_at(MID_SINK_AVAIL, 1, START) && simcard_exposed(bytes, sizeof bytes) == ROOM);
}

static void post_write(uint32_t length)
{
    if (length > 0)
        puppet_write(&puppet.tally.sink, min_size(length, ROOM));
    post_at(MID_RDMA_WR_COMPL, 0, puppet.tally.sink.offset, &(struct amount){htobe32(length)},
            sizeof(struct amount));
}

/* As a sleeping program sees it: each step must wake it. */
static bool ends_after(uint32_t pulse, size_t length)
{
    if (!is_woken(pulse))
        return false;
    look(CHANNEL_IN);
    if (transfer.open && !card_wakes(fall_asleep(CHANNEL_IN)))
        return false;
    look(CHANNEL_IN);
    return has_read(length);
}

static void only_a_large_read_that_may_wait_is_offered(void)
{
    open_channel(false);
    CU_ASSERT(!puppet.channel->invites && !try_read(ROOM, true));
    expect_end(REASON_NONE);
    open_after_loan(0, false);
    CU_ASSERT(puppet.tally.flags[MID_RDMA_RD_COMPL] == 0 && !try_read(ROOM, true));
    expect_end(REASON_NONE);
    open_after_loan(0, true);
    CU_ASSERT_EQUAL(puppet.tally.flags[MID_RDMA_RD_COMPL], CHUNK_REQ_PIPE);
    CU_ASSERT(!try_read(ROOM, false) && !try_read(1000, true));
    withhold_credits();
    CU_ASSERT_FALSE(try_read(ROOM, true));
    give_credits();
    CU_ASSERT(try_read(ROOM, true));
    expect_end(REASON_NONE);
}

static void a_write_fills_it_and_data_follows(void)
{
    EACH_CARD (card) {
        open_with_offer(card);

        const uint32_t pulse = fall_asleep(CHANNEL_IN);

        post_write(ROOM - 7);
        post_at(MID_DATA, 0, 0, puppet_bytes(START + ROOM - 7), 100);
        CU_ASSERT(ends_after(pulse, ROOM - 7) && receives(100));
        let_card_answer(100);
        CU_ASSERT(puppet.tally.offsets[MID_DATA] == START + ROOM + 93 && puppet.channel->invites);
        expect_end(REASON_NONE);
    }
}

static void its_window_is_invalidated_before_the_read_returns(void)
{
    for (unsigned card = 2; card < 4; card++) {
        open_with_offer(card);
        post_write(ROOM);
        say_bytes(START + ROOM, 10);
        CU_ASSERT_EQUAL(simcard_count().invalidations - at_start.invalidations, 1);
        CU_ASSERT(transfer.open && puppet.channel->arrived == START);
        let_card_finish();
        CU_ASSERT(has_read(ROOM) && receives(10));
        expect_end(REASON_NONE);
    }
}

static void data_that_crosses_it_ends_it(void)
{
    EACH_CARD (card) {
        open_with_offer(card);

        const uint32_t pulse = fall_asleep(CHANNEL_IN);

        post_at(MID_DATA, 0, 0, puppet_bytes(START), 100);
        CU_ASSERT(ends_after(pulse, 0) && receives(100));
        let_card_answer(300);
        CU_ASSERT_EQUAL(heard(MID_SINK_AVAIL_CANCEL), 0);
        expect_end(REASON_NONE);
    }
}

static void an_advert_that_crosses_it_ends_it(void)
{
    EACH_CARD (card) {
        for (size_t place = FOLLOWING; place <= FIRST; place++) {
            open_with_offer(card);

            const struct puppet_advert body = puppet_advert(START, ROOM);
            const uint32_t pulse = fall_asleep(CHANNEL_IN);

            post_at(MID_SRC_AVAIL, CHUNK_LENT, START, &body, sizeof body.advert + place);
            CU_ASSERT(ends_after(pulse, 0) && receives(place) && fetches(ROOM, true, ROOM - place));
            expect_end(REASON_NONE);
        }
    }
}

static void duplicates_that_cross_it_do_not(void)
{
    open_with_offer(0);
    say_at(MID_RECALL, 1);
    say_bytes(1, START - 1);
    CU_ASSERT(transfer.open);
    post_write(ROOM);
    let_card_finish();
    CU_ASSERT(has_read(ROOM) && puppet.channel->consumed == START + ROOM);
    expect_end(REASON_NONE);
}

static void offers_in_vain_are_cancelled_and_then_cease(void)
{
    EACH_CARD (card) {
        open_with_offer(card);
        do {
            const unsigned offers = heard(MID_SINK_AVAIL);
            const uint32_t pulse = fall_asleep(CHANNEL_IN);

            let_card_answer((unsigned)settings.stall_timeout_ms);
            CU_ASSERT_FATAL(heard_at(MID_SINK_AVAIL_CANCEL, offers, START) && offers < 10);
            post_at(MID_SINK_CANCEL_ACK, 0, START, NULL, 0);
            CU_ASSERT(ends_after(pulse, 0));
        } while (try_read(ROOM, true));
        CU_ASSERT_FALSE(puppet.channel->invites);
        expect_end(REASON_NONE);
    }
}

static void a_write_may_cross_the_cancel_and_its_answer_the_next_offer(void)
{
    open_with_offer(0);
    puppet.channel->ops->decline(puppet.channel);
    CU_ASSERT(heard_at(MID_SINK_AVAIL_CANCEL, 1, START));
    post_write(ROOM);
    let_card_finish();
    CU_ASSERT_FATAL(has_read(ROOM) && try_read(ROOM, true));
    say_at(MID_SINK_CANCEL_ACK, START);
    post_write(1000);
    let_card_finish();
    CU_ASSERT(has_read(1000));
    expect_end(REASON_NONE);
}

static void a_cancel_that_lacks_a_credit_does_not_outlive_its_offer(void)
{
    open_with_offer(0);
    withhold_credits();
    puppet.channel->ops->decline(puppet.channel);
    say_bytes(START, 10);
    CU_ASSERT(has_read(0) && receives(10));
    give_credits();
    CU_ASSERT(try_read(ROOM, true) && heard(MID_SINK_AVAIL_CANCEL) == 0);
    expect_end(REASON_NONE);
}

static void the_writers_last_message_ends_it(void)
{
    EACH_CARD (card) {
        open_with_offer(card);

        const struct wire_control body = {.type = htobe32(CONTROL_SHUTDOWN)};
        uint32_t pulse = fall_asleep(CHANNEL_IN);

        post_at(MID_DISCONN, 0, 0, &body, sizeof body);
        CU_ASSERT(ends_after(pulse, 0) && next_control_is(CONTROL_SHUTDOWN));
        CU_ASSERT_FALSE(try_read(ROOM, true));
        expect_end(REASON_NONE);

        open_with_offer(card);
        pulse = fall_asleep(CHANNEL_IN);
        post_write(ROOM);
        post_at(MID_ABORT_CONN, 0, 0, NULL, 0);
        CU_ASSERT(ends_after(pulse, ROOM));
        expect_peer_to_survive();
    }
}

/* The writer has been told by its card that they are delivered, and will not replay them. */
static void bytes_that_have_landed_survive_any_failure(void)
{
    EACH_CARD (card) {
        for (int is_own = 0; is_own < 2; is_own++) {
            open_with_offer(card);
            post_write(ROOM);
            if (is_own)
                puppet.channel->ops->fail(puppet.channel, REASON_LINK_FAILED);
            else
                puppet_break(IBV_WC_RETRY_EXC_ERR);
            look(CHANNEL_IN);
            CU_ASSERT(has_read(ROOM) && puppet.channel->arrived == START + ROOM);
            expect_end(REASON_LINK_FAILED);
        }
    }
}

static void a_stopped_writer_cannot_hold_the_buffer(void)
{
    EACH_CARD (card) {
        for (int is_urgent = 0; is_urgent < 2; is_urgent++) {
            open_with_offer(card);

            const uint32_t pulse = fall_asleep(CHANNEL_IN);

            if (is_urgent)
                puppet.channel->ops->decline(puppet.channel);

            const uint64_t waited = time_to_failure(true) / MILLISECOND;

            CU_ASSERT(is_urgent ? waited >= 200 && waited <= 250
                                : waited >= 1500 && waited <= 1600);
            CU_ASSERT(ends_after(pulse, 0));
            expect_end(REASON_LINK_FAILED);
        }
    }
}

static void a_writer_that_pauses_costs_nothing(void)
{
    open_with_offer(0);
    let_card_answer(1000);
    say_at(MID_SINK_CANCEL_ACK, START);
    CU_ASSERT(has_read(0) && time_to_failure(true) >= 10 * SECOND);
    expect_end(REASON_NONE);
}

static void a_control_message_of_its_own_end_cancels_it(void)
{
    open_with_offer(0);
    post(CONTROL_RETURN);
    CU_ASSERT(heard_at(MID_SINK_AVAIL_CANCEL, 1, START));
    expect_end(REASON_NONE);
}

static void refuses_wrong_reports_of_a_write(void)
{
    open_with_offer(0);
    post_write(ROOM + 1);
    expect_end(REASON_PROTOCOL);
    open_with_offer(0);
    post_write(0);
    expect_end(REASON_PROTOCOL);
    open_with_offer(0);
    post_at(MID_DATA, 0, 0, puppet_bytes(START), 1);
    post_write(1000);
    expect_end(REASON_PROTOCOL);
    open_with_offer(0);
    post_write(1000);
    post_write(1000);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    say_amount(MID_RDMA_WR_COMPL, 1);
    expect_end(REASON_PROTOCOL);
}

UNIT_MAIN(TEST(only_a_large_read_that_may_wait_is_offered), TEST(a_write_fills_it_and_data_follows),
          TEST(its_window_is_invalidated_before_the_read_returns),
          TEST(data_that_crosses_it_ends_it), TEST(an_advert_that_crosses_it_ends_it),
          TEST(duplicates_that_cross_it_do_not), TEST(offers_in_vain_are_cancelled_and_then_cease),
          TEST(a_write_may_cross_the_cancel_and_its_answer_the_next_offer),
          TEST(a_cancel_that_lacks_a_credit_does_not_outlive_its_offer),
          TEST(the_writers_last_message_ends_it), TEST(bytes_that_have_landed_survive_any_failure),
          TEST(a_stopped_writer_cannot_hold_the_buffer), TEST(a_writer_that_pauses_costs_nothing),
          TEST(a_control_message_of_its_own_end_cancels_it), TEST(refuses_wrong_reports_of_a_write))
