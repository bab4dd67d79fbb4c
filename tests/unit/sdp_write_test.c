/* The writer that is offered a reader's buffer, against a scripted reader. */
#include "config/config.h"
#include "tests/link/script.h"

#define LENGTH (300 * KIB)

static void open_in_mid_write(unsigned card)
{
    open_card(card);
    say_sink(0, LENGTH);
    CU_ASSERT_FATAL(try_write(LENGTH, false));
}

/* The reader's process does nothing after its offer. */
static void a_write_returns_when_the_card_has_confirmed_it(void)
{
    EACH_CARD (card) {
        open_in_mid_write(card);
        CU_ASSERT(puppet_holds(0, LENGTH) && heard_at(MID_RDMA_WR_COMPL, 1, 0));
        CU_ASSERT_EQUAL(puppet.tally.amounts[MID_RDMA_WR_COMPL], LENGTH);
        CU_ASSERT_EQUAL(simcard_exposed(bytes, sizeof bytes), 0);
        puppet_complete(card % 2 ? 2 : 1); /* on iWARP all but the probe */

        const uint32_t pulse = fall_asleep(CHANNEL_OUT);

        CU_ASSERT(transfer.open && transfer.done == 0 && card_wakes(pulse));
        look(CHANNEL_OUT);
        CU_ASSERT(!transfer.open && transfer.done == LENGTH && puppet.channel->delivered);
        CU_ASSERT(puppet.channel->released == LENGTH && send_bytes(1000) == 1000);
        CU_ASSERT(time_to_failure(true) >= 10 * SECOND);
        expect_end(REASON_NONE);
    }
}

static void an_offer_serves_only_the_bytes_that_it_names(void)
{
    open_channel(false);
    CU_ASSERT_FALSE(try_write(LENGTH, false));
    send_bytes(10);
    say_sink(0, LENGTH);
    CU_ASSERT_FALSE(try_write(LENGTH, false));
    say_sink(10, LENGTH);
    send_bytes(10);
    CU_ASSERT_FALSE(try_write(LENGTH, false));
    say_sink(20, LENGTH);
    say_at(MID_SINK_AVAIL_CANCEL, 20);
    CU_ASSERT(heard_at(MID_SINK_CANCEL_ACK, 1, 20) && !try_write(LENGTH, false));
    say_sink(20, LENGTH);
    CU_ASSERT(try_write(LENGTH - 1000, false) && puppet_holds(20, LENGTH - 1000));
    let_card_finish();
    CU_ASSERT(!transfer.open && !try_write(LENGTH, false));
    expect_end(REASON_NONE);
}

static void a_cancel_whose_answer_lacks_a_credit_holds_all_the_same(void)
{
    open_channel(false);
    withhold_credits();
    say_sink(0, LENGTH);
    CU_ASSERT_FALSE(try_write(LENGTH, false));
    puppet.tally = (struct puppet_tally){0};
    say_at(MID_SINK_AVAIL_CANCEL, 0);
    give_credits();
    CU_ASSERT(heard_at(MID_SINK_CANCEL_ACK, 1, 0) && !try_write(LENGTH, false));
    expect_end(REASON_NONE);
}

static void an_offer_that_crosses_an_advert_is_void(void)
{
    open_channel(false);
    advertise();
    say_sink(0, LENGTH);
    say_at(MID_SEND_SM, 1);
    CU_ASSERT(!transfer.open && !try_write(LENGTH, false));
    expect_end(REASON_NONE);
}

static void a_cancel_that_crosses_the_write_changes_nothing(void)
{
    open_in_mid_write(0);
    say_at(MID_SINK_AVAIL_CANCEL, 0);
    let_card_finish();
    CU_ASSERT(!transfer.open && transfer.done == LENGTH && heard_at(MID_SINK_CANCEL_ACK, 1, 0));
    expect_end(REASON_NONE);
}

/* The reader's card has confirmed the Write, and its process has yet to hear of it. */
static void a_report_from_before_the_write_is_no_error(void)
{
    for (int advertises = 0; advertises < 2; advertises++) {
        open_channel(false);
        send_bytes(10);
        say_sink(10, LENGTH);
        CU_ASSERT_FATAL(try_write(LENGTH, false));
        let_card_finish();
        if (advertises)
            advertise();
        say_data(10, 1);
        CU_ASSERT(puppet.channel->released == LENGTH + 10 && !puppet.channel->failure);
        say_data(9, 1);
        expect_end(REASON_PROTOCOL);
    }
}

static void a_write_on_a_cut_link_is_left_to_the_replay(void)
{
    EACH_CARD (card) {
        for (int is_silent = 0; is_silent < 2; is_silent++) {
            open_in_mid_write(card);

            const uint32_t pulse = fall_asleep(CHANNEL_OUT);

            if (is_silent)
                CU_ASSERT(time_to_failure(false) <= 1500 * MILLISECOND)
            else
                puppet_break(IBV_WC_RETRY_EXC_ERR);
            CU_ASSERT(is_woken(pulse));
            look(CHANNEL_OUT);
            CU_ASSERT(puppet.channel->failure && !puppet.channel->delivered && reclaims(0, LENGTH));
            CU_ASSERT(!transfer.open && transfer.done == LENGTH);
            expect_end(REASON_LINK_FAILED);
        }
    }
}

/* The reader keeps its buffer open until it has the answer, so the bytes do count. */
static void an_abort_that_crosses_the_write_spares_the_peer(void)
{
    EACH_CARD (card) {
        open_card(card);
        say_sink(0, LENGTH);
        post_at(MID_ABORT_CONN, 0, 0, NULL, 0);
        transfer = (struct transfer){.base = memcpy(bytes, puppet_bytes(0), MIB), .length = MIB};
        CU_ASSERT_FATAL(puppet.channel->ops->advertise(puppet.channel, &transfer));

        const uint32_t pulse = fall_asleep(CHANNEL_OUT);

        CU_ASSERT(transfer.open && !puppet.channel->failure && card_wakes(pulse));
        look(CHANNEL_OUT);
        CU_ASSERT(!transfer.open && transfer.done == LENGTH && heard(MID_ABORT_CONN) == 1);
        expect_peer_to_survive();
    }
}

static void open_after_short_write(unsigned card)
{
    open_card(card);
    say_sink(0, LENGTH);
    CU_ASSERT_FATAL(try_write(MIB, false) && transfer.length == LENGTH);
    let_card_finish();
    CU_ASSERT(!transfer.open && !puppet.channel->writable);
}

static void a_write_that_was_cut_short_awaits_the_next_offer(void)
{
    open_after_short_write(0);

    const uint32_t pulse = fall_asleep(CHANNEL_OUT);

    post_sink(LENGTH, LENGTH);
    CU_ASSERT(is_woken(pulse) && try_write(LENGTH, false) && puppet_holds(LENGTH, LENGTH));
    let_card_finish();
    CU_ASSERT(puppet.channel->writable);
    expect_end(REASON_NONE);
}

static void that_wait_ends_before_the_connection_would_go_back(void)
{
    open_after_short_write(0);

    const uint32_t pulse = fall_asleep(CHANNEL_OUT);

    let_card_answer((unsigned)settings.stall_timeout_ms - 1);
    CU_ASSERT(is_woken(pulse) && send_bytes(1000) == 1000);
    say_sink(LENGTH + 1000, LENGTH);
    CU_ASSERT(try_write(LENGTH, false));
    expect_end(REASON_NONE);
}

static void refuses_an_offer_for_bytes_beyond_the_next(void)
{
    open_channel(false);
    say_sink(1, LENGTH);
    expect_end(REASON_PROTOCOL);
}

UNIT_MAIN(TEST(a_write_returns_when_the_card_has_confirmed_it),
          TEST(an_offer_serves_only_the_bytes_that_it_names),
          TEST(a_cancel_whose_answer_lacks_a_credit_holds_all_the_same),
          TEST(an_offer_that_crosses_an_advert_is_void),
          TEST(a_cancel_that_crosses_the_write_changes_nothing),
          TEST(a_report_from_before_the_write_is_no_error),
          TEST(a_write_on_a_cut_link_is_left_to_the_replay),
          TEST(an_abort_that_crosses_the_write_spares_the_peer),
          TEST(a_write_that_was_cut_short_awaits_the_next_offer),
          TEST(that_wait_ends_before_the_connection_would_go_back),
          TEST(refuses_an_offer_for_bytes_beyond_the_next))
