/* Adverts of a program's own buffer, against a scripted peer. */
#include "config/config.h"
#include "tests/link/script.h"

#include <stdlib.h>

static void refuses_wrong_adverts_and_answers(void)
{
    open_channel(false);
    say_advert(0, 0, 0, FIRST);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    say_advert(0, 0, WINDOW_MAX + 1, FOLLOWING);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    puppet_say(MID_SRC_AVAIL, bytes, sizeof(struct avail) + 2);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    say_advert(0, 0, MIB, FIRST);
    say_data(0, 1);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    say_advert(0, 0, MIB, FIRST);
    say_advert(0, MIB, MIB, FIRST);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    say_read(1);
    expect_end(REASON_PROTOCOL);
    open_channel(false);
    advertise();
    say_read(MIB + 1);
    expect_end(REASON_PROTOCOL);
}

/* In milliseconds. */
static unsigned time_to_withdrawal(void)
{
    const unsigned before = heard(MID_SRC_AVAIL_CANCEL);
    unsigned waited = 0;

    for (; heard(MID_SRC_AVAIL_CANCEL) == before && waited < 1000; waited++) {
        puppet_complete(PAIR_SEND_SLOTS);
        puppet_wait(MILLISECOND);
    }
    return waited;
}

static void an_advert_waits_as_long_as_fetches_take(void)
{
    static const struct {
        unsigned setting, fetch, patience;
    } cases[] = {{10, 0, 10}, {5000, 0, 200}, {10, 1, 10}, {10, 8, 32}, {10, 90, 200}};
    const uint64_t usual = settings.stall_timeout_ms;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        settings.stall_timeout_ms = cases[i].setting;
        open_channel(false);
        advertise();
        puppet.now += cases[i].fetch * MILLISECOND;
        say_read(MIB);
        advertise();
        CU_ASSERT_EQUAL(time_to_withdrawal(), cases[i].patience);
        say_at(MID_SEND_SM, MIB + 1);
        CU_ASSERT(!transfer.open && puppet.channel->writable);
        expect_end(REASON_NONE);
    }
    settings.stall_timeout_ms = usual;
}

static bool advertises_after_a_fetch_of(size_t length, uint64_t time)
{
    struct transfer next = {.base = bytes, .length = length, .may_wait = true};

    open_channel(false);
    sdp_channel_of(puppet.channel)->weighs_cost = true;
    puppet.peer->probe.round_trip = 10 * MICROSECOND;
    transfer = next;
    CU_ASSERT_FATAL(puppet.channel->ops->advertise(puppet.channel, &transfer));
    puppet.now += time;
    say_read((uint32_t)length);
    let_card_answer(1);
    look(CHANNEL_OUT);
    CU_ASSERT(!transfer.open && puppet.channel->writable);

    const bool has = puppet.channel->ops->advertise(puppet.channel, &next);

    puppet.channel->ops->reclaim(puppet.channel, puppet.channel->sent, NULL);
    puppet_close();
    return has;
}

static void a_late_reader_gets_copies_of_what_fits_the_window(void)
{
    CU_ASSERT(advertises_after_a_fetch_of(WINDOW, 0));
    CU_ASSERT_FALSE(advertises_after_a_fetch_of(WINDOW, 5 * MILLISECOND));
    CU_ASSERT(advertises_after_a_fetch_of(MIB, 9 * MILLISECOND));
}

static void an_unanswered_withdrawal_ends_the_channel(void)
{
    for (int i = 0; i < 4; i++) {
        open_channel(i % 2);
        advertise();
        if (i / 2)
            puppet.channel->ops->withdraw(puppet.channel);
        else
            time_to_withdrawal();

        const uint64_t waited = time_to_failure(true);

        CU_ASSERT(waited >= 200 * MILLISECOND && waited <= 250 * MILLISECOND);
        expect_hang_up(false);
    }
}

static void slow_round_trips_give_a_withdrawal_longer(void)
{
    open_channel(false);
    advertise();
    say_read(MIB * 3 / 4);
    time_to_withdrawal();
    puppet.now += 150 * MILLISECOND;
    say_at(MID_SEND_SM, MIB * 3 / 4);
    advertise();
    time_to_withdrawal();

    const uint64_t waited = time_to_failure(true);

    CU_ASSERT(waited >= 600 * MILLISECOND && waited <= 650 * MILLISECOND);
    expect_end(REASON_LINK_FAILED);
}

static void signs_of_life_prolong_a_withdrawal_but_not_for_ever(void)
{
    unsigned waited = 0;

    open_channel(false);
    advertise();
    time_to_withdrawal();
    for (; !has_failed() && waited < 10000; waited++) {
        if (waited % 100 == 0)
            say_data(0, 0);
        puppet_complete(PAIR_SEND_SLOTS);
        puppet_wait(MILLISECOND);
    }
    CU_ASSERT(waited >= 1500 && waited <= 1550);
    expect_end(REASON_LINK_FAILED);
}

static void begin_fetch(void)
{
    say_advert(0, 0, MIB, FIRST);
    receive_bytes(1);
    CU_ASSERT_FATAL(try_read(MIB / 4, false));
}

static void fetching_from_a_stopped_writer_does_not_hold_up_a_close(void)
{
    open_channel(false);
    say_advert(0, 0, PUPPET_ADVERT_MAX, FIRST);
    receive_bytes(1);
    for (int i = 0; i < BANK_BUFFERS - 1; i++) {
        CU_ASSERT_FATAL(try_read(MIB / 16, false));
        comes_to_be_delivered();
    }
    CU_ASSERT(puppet.tally.chunks[MID_RDMA_RD_COMPL] < BANK_BUFFERS - 1 &&
              !puppet.channel->delivered);
    post(CONTROL_STOP);
    let_card_answer(10);
    CU_ASSERT(comes_to_be_delivered());
    expect_end(REASON_NONE);
}

static void a_reader_in_mid_fetch_answers_a_withdrawal(void)
{
    open_channel(false);
    begin_fetch();
    puppet_say(MID_SRC_AVAIL_CANCEL, NULL, 0);
    CU_ASSERT_EQUAL(puppet.tally.chunks[MID_DATA], 1);
    for (int round = 0; round < 8; round++) {
        const unsigned updates = puppet.tally.chunks[MID_DATA];

        for (int waited = 0; waited < 100; waited++)
            puppet_wait(MILLISECOND);
        CU_ASSERT(puppet.tally.chunks[MID_DATA] > updates && puppet.tally.chunks[MID_SEND_SM] == 0);
    }
    say_data(0, 0); /* the updates have used the credits up */
    puppet_complete(PAIR_SEND_SLOTS);
    look(CHANNEL_IN);
    CU_ASSERT(puppet.tally.chunks[MID_RDMA_RD_COMPL] == 1 && puppet.tally.chunks[MID_SEND_SM] == 1);
    expect_end(REASON_NONE);
}

static void a_disconn_waits_for_the_fetch(void)
{
    open_channel(false);
    begin_fetch();
    say_control(MID_DISCONN, CONTROL_LEAVE);
    CU_ASSERT_FALSE(puppet.channel->has_control);
    puppet_complete(PAIR_SEND_SLOTS);
    look(CHANNEL_IN);
    CU_ASSERT(!transfer.open && puppet.channel->has_control && puppet.channel->advertised == 0);
    CU_ASSERT_EQUAL(puppet.channel->arrived, MIB / 4 + 1);
    expect_end(REASON_NONE);
}

static void advertises_nothing_that_a_child_would_lose(void)
{
    setenv("RDMAV_FORK_SAFE", "1", true);
    open_channel(false);
    unsetenv("RDMAV_FORK_SAFE");
    CU_ASSERT_EQUAL(puppet.channel->zcopy_threshold, SIZE_MAX);
    expect_end(REASON_NONE);
}

static void four_adverts_are_in_flight_at_once(void)
{
    EACH_CARD (card) {
        open_card(card);
        CU_ASSERT_FATAL(try_write(2 * MIB, true));
        CU_ASSERT_FATAL(heard(MID_SRC_AVAIL) == ADVERTS_MAX && transfer.length == 2 * MIB);
        CU_ASSERT_EQUAL(simcard_exposed(bytes, sizeof bytes), 2 * MIB);
        for (size_t i = 0; i < ADVERTS_MAX; i++) {
            const struct extent *const piece = &puppet.tally.sources[i];

            CU_ASSERT(transfer.open && piece->offset == i * MIB / 2);
            puppet_read(piece, piece->offset, MIB / 2);
            CU_ASSERT(puppet_holds(piece->offset, MIB / 2));
            say_read(piece->end);
            CU_ASSERT_EQUAL(transfer.done, piece->end);
        }
        let_card_finish();
        CU_ASSERT(!transfer.open && puppet.channel->writable && send_bytes(10) == 10);
        expect_end(REASON_NONE);
    }
}

static void windows_are_invalidated_before_the_write_returns(void)
{
    for (unsigned card = 2; card < 4; card++) {
        open_card(card);
        advertise();
        CU_ASSERT_EQUAL(simcard_count().binds - at_start.binds, 2);
        say_read(MIB);

        const uint32_t pulse = fall_asleep(CHANNEL_OUT);

        CU_ASSERT(transfer.open && simcard_count().invalidations - at_start.invalidations == 2);
        CU_ASSERT(card_wakes(pulse));
        let_card_finish();
        CU_ASSERT(!transfer.open && simcard_exposed(bytes, sizeof bytes) == 0);
        expect_end(REASON_NONE);
    }
}

static void a_buffer_stays_registered_until_it_is_idle(void)
{
    struct simcard_counters settled = {0};

    open_card(2);
    for (size_t round = 1; round <= 20; round++) {
        settled = round == 10 ? simcard_count() : settled;
        advertise();
        say_read(round * MIB);
        let_card_finish();
    }
    CU_ASSERT(!transfer.open && simcard_count().registrations == settled.registrations);
    CU_ASSERT(simcard_count().pinned >= at_start.pinned + MIB);
    let_card_answer(2100);
    CU_ASSERT_EQUAL(simcard_count().pinned, at_start.pinned);
    expect_end(REASON_NONE);
}

/* The message has its slot already, so no other request may come before it. */
static void an_invalidation_overtakes_no_message_that_is_held(void)
{
    open_channel(false);

    struct channel *const other = puppet.channel;

    CU_ASSERT_FATAL(puppet_join(WINDOW));
    own()->weighs_cost = false;
    puppet.watched = (struct span){(uintptr_t)bytes + MIB / 4, UINTPTR_MAX};
    advertise();
    CU_ASSERT_EQUAL(simcard_count().binds - at_start.binds, 1);
    while (!other->holding) {
        struct cursor from = cursor_of("x", 1);

        other->ops->send(other, &from);
    }
    say_read(MIB);
    CU_ASSERT_EQUAL(simcard_count().invalidations - at_start.invalidations, 1);
    CU_ASSERT_EQUAL(puppet.tally.payload, other->sent);
    expect_end(REASON_NONE);
}

static void a_decline_ends_every_advert(void)
{
    EACH_CARD (card) {
        open_card(card);
        CU_ASSERT_FATAL(try_write(2 * MIB, true));

        const uint32_t pulse = fall_asleep(CHANNEL_OUT);

        post_read(0, 600 * KIB);
        post_at(MID_SEND_SM, 0, 600 * KIB, NULL, 0);
        CU_ASSERT(is_woken(pulse));
        let_card_finish();
        CU_ASSERT(!transfer.open && transfer.done == 600 * KIB);
        CU_ASSERT_EQUAL(simcard_exposed(bytes, sizeof bytes), 0);
        CU_ASSERT(send_bytes(1000) == 1000 && puppet.position == 600 * KIB + 1000);
        expect_end(REASON_NONE);
    }
}

static void a_stale_decline_ends_nothing(void)
{
    open_channel(false);
    say_at(MID_SEND_SM, 0);
    advertise();
    say_at(MID_SEND_SM, 0);
    say_read(MIB);
    CU_ASSERT(!transfer.open && transfer.done == MIB);
    expect_end(REASON_NONE);
}

static void adverts_are_fetched_in_turn(void)
{
    EACH_CARD (card) {
        open_card(card);
        for (uint64_t i = 0; i < ADVERTS_MAX; i++)
            say_advert(0, i * 300 * KIB, 300 * KIB, i == 0 ? FIRST : FOLLOWING);
        CU_ASSERT(puppet.channel->advertised == 1200 * KIB - 1 && receives(1));
        CU_ASSERT(fetches(100 * KIB - 1, false, 100 * KIB - 1) && fetches(MIB, false, 200 * KIB));
        say_advert(0, 1200 * KIB, 300 * KIB, FOLLOWING);
        for (int i = 0; i < ADVERTS_MAX; i++)
            CU_ASSERT(fetches(300 * KIB, false, 300 * KIB));
        CU_ASSERT(heard_at(MID_RDMA_RD_COMPL, 6, 1500 * KIB) && puppet.channel->advertised == 0);
        say_bytes(1500 * KIB, 10);
        CU_ASSERT(receives(10));
        expect_end(REASON_NONE);
    }
}

static void one_advert_too_many_is_refused(void)
{
    open_channel(false);
    for (uint64_t i = 0; i <= ADVERTS_MAX; i++) {
        CU_ASSERT_EQUAL(puppet.channel->failure, REASON_NONE);
        say_advert(0, i * 300 * KIB, 300 * KIB, FOLLOWING);
    }
    expect_end(REASON_PROTOCOL);
}

static void adverts_that_cross_a_decline_are_void(void)
{
    for (int has_credits = 0; has_credits < 2; has_credits++) {
        open_channel(false);
        say_advert(0, 0, 300 * KIB, FIRST);
        CU_ASSERT(receives(1) && fetches(100 * KIB - 1, false, 100 * KIB - 1));
        if (!has_credits)
            withhold_credits();
        puppet.channel->ops->decline(puppet.channel);
        say_advert(0, 300 * KIB, 300 * KIB, FOLLOWING);
        say_advert(0, 600 * KIB, 300 * KIB, FOLLOWING);
        say_at(MID_SRC_AVAIL_CANCEL, 0);
        give_credits();
        CU_ASSERT(heard_at(MID_SEND_SM, 1, 100 * KIB) && puppet.channel->advertised == 0);
        say_bytes(100 * KIB, 1000);
        say_advert(0, 100 * KIB + 1000, 300 * KIB, FIRST);
        CU_ASSERT(receives(1001) && fetches(MIB, false, 300 * KIB - 1));
        expect_end(REASON_NONE);
    }
}

static void adverts_that_come_in_mid_fetch_are_declined_too(void)
{
    open_channel(false);
    say_advert(0, 0, 300 * KIB, FIRST);
    CU_ASSERT_FATAL(receives(1) && try_read(MIB, false));
    puppet.channel->ops->decline(puppet.channel);
    say_advert(0, 300 * KIB, 300 * KIB, FOLLOWING);
    let_card_finish();
    CU_ASSERT(has_read(300 * KIB - 1) && heard_at(MID_SEND_SM, 1, 300 * KIB));
    CU_ASSERT_EQUAL(puppet.channel->advertised, 0);
    expect_end(REASON_NONE);
}

/* As when a reader closes. Its AbortConn acknowledges nothing, so the binds are still in doubt. */
static void an_abort_that_crosses_an_advert_spares_the_peer(void)
{
    EACH_CARD (card) {
        open_card(card);
        post_at(MID_ABORT_CONN, 0, 0, NULL, 0);
        transfer = (struct transfer){
            .base = memcpy(bytes, puppet_bytes(0), MIB), .length = MIB, .may_wait = true};
        CU_ASSERT_FATAL(puppet.channel->ops->advertise(puppet.channel, &transfer));

        const uint32_t pulse = fall_asleep(CHANNEL_OUT);

        CU_ASSERT(puppet.channel->failure || card_wakes(pulse));
        look(CHANNEL_OUT);
        CU_ASSERT(puppet.channel->failure && reclaims(0, MIB));
        CU_ASSERT(!transfer.open && simcard_exposed(bytes, sizeof bytes) == 0);
        expect_peer_to_survive();
    }
}

static void a_cut_link_leaves_all_that_was_not_fetched(void)
{
    EACH_CARD (card) {
        open_card(card);
        advertise();
        say_read(600 * KIB);
        puppet_break(IBV_WC_RETRY_EXC_ERR);
        look(CHANNEL_OUT);
        CU_ASSERT(puppet.channel->failure && reclaims(600 * KIB, MIB));
        CU_ASSERT(!transfer.open && simcard_exposed(bytes, sizeof bytes) == 0);
        expect_end(REASON_LINK_FAILED);
    }
}

static void a_long_link_gets_copies_unless_the_user_has_chosen(void)
{
    open_channel(false);
    puppet.peer->probe.round_trip = 5 * MILLISECOND;
    own()->weighs_cost = true;
    CU_ASSERT_FALSE(try_write(MIB, true));
    own()->weighs_cost = false;
    CU_ASSERT(try_write(MIB, true));
    expect_end(REASON_NONE);
}

UNIT_MAIN(TEST(refuses_wrong_adverts_and_answers), TEST(an_advert_waits_as_long_as_fetches_take),
          TEST(a_late_reader_gets_copies_of_what_fits_the_window),
          TEST(an_unanswered_withdrawal_ends_the_channel),
          TEST(slow_round_trips_give_a_withdrawal_longer),
          TEST(signs_of_life_prolong_a_withdrawal_but_not_for_ever),
          TEST(fetching_from_a_stopped_writer_does_not_hold_up_a_close),
          TEST(a_reader_in_mid_fetch_answers_a_withdrawal), TEST(a_disconn_waits_for_the_fetch),
          TEST(advertises_nothing_that_a_child_would_lose),
          TEST(four_adverts_are_in_flight_at_once),
          TEST(windows_are_invalidated_before_the_write_returns),
          TEST(a_buffer_stays_registered_until_it_is_idle),
          TEST(an_invalidation_overtakes_no_message_that_is_held),
          TEST(a_decline_ends_every_advert), TEST(a_stale_decline_ends_nothing),
          TEST(adverts_are_fetched_in_turn), TEST(one_advert_too_many_is_refused),
          TEST(adverts_that_cross_a_decline_are_void),
          TEST(adverts_that_come_in_mid_fetch_are_declined_too),
          TEST(an_abort_that_crosses_an_advert_spares_the_peer),
          TEST(a_cut_link_leaves_all_that_was_not_fetched),
          TEST(a_long_link_gets_copies_unless_the_user_has_chosen))
