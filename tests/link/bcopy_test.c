/* Copied payload, control messages and credits. */
#include "config/config.h"
#include "tests/link/fixture.h"

static void ping_pong(void)
{
    open_link();
    for (size_t round = 1; round <= 300; round++) {
        CU_ASSERT_EQUAL_FATAL(send_some(&a, round), round);
        CU_ASSERT_FATAL(take_exactly(&b, round, CHANNEL_CONSUME));
        CU_ASSERT_EQUAL_FATAL(send_some(&b, 1), 1);
        CU_ASSERT_FATAL(take_exactly(&a, 1, CHANNEL_CONSUME));
        CU_ASSERT_FATAL(LOOK(&a, channel->released == channel->sent));
    }
    close_sound_link();
}

static void only_soft_roce_asks_for_the_core(void)
{
    open_link();
    CU_ASSERT_EQUAL(send_some(&a, 1), 1);
    CU_ASSERT_EQUAL(a.channel->peer->sends_on_this_core,
                    LOOK(&a, strncmp(channel->peer->device, "rxe", 3) == 0));
    CU_ASSERT(take_exactly(&b, 1, CHANNEL_CONSUME));
    close_sound_link();
}

static void peeks_and_discards(void)
{
    open_link();
    CU_ASSERT_EQUAL(send_some(&a, 30000), 30000);
    CU_ASSERT(take_exactly(&b, 20000, CHANNEL_PEEK));
    CU_ASSERT(take_exactly(&b, 9000, CHANNEL_DISCARD));
    CU_ASSERT(take_exactly(&b, 21000, CHANNEL_CONSUME));
    CU_ASSERT(EVENTUALLY(released_of(&a) == 30000));
    close_sound_link();
}

static void tiny_writes_pass_a_reader_that_is_elsewhere(void)
{
    size_t accepted = 0;

    open_link();
    for (int i = 0; i < 20000; i++)
        accepted += send_some(&a, 1);
    CU_ASSERT_EQUAL(accepted, 20000);
    /* The writer never calls again, so its service thread has to send the rest. */
    CU_ASSERT(take_exactly(&b, 20000, CHANNEL_CONSUME));
    close_sound_link();
}

static void the_whole_window_passes_a_reader_that_is_elsewhere(void)
{
    open_link();
    CU_ASSERT_FATAL(fill_window(&a, 100));
    while (send_some(&a, 1000) == 1000)
        continue;

    const uint64_t sent = LOOK(&a, channel->sent);

    CU_ASSERT(sent <= settings.window);
    CU_ASSERT_FALSE(LOOK(&a, channel->writable));
    CU_ASSERT(AWAIT(&a, CHANNEL_DELIVERY, channel->delivered));
    CU_ASSERT_EQUAL(LOOK(&a, channel->released), 0);
    CU_ASSERT(take_exactly(&b, sent, CHANNEL_CONSUME));
    CU_ASSERT(AWAIT(&a, CHANNEL_OUT, channel->writable));
    close_sound_link();
}

/* A mailbox keeps only the values that a stream uses. */
static void closing_messages_reach_a_stopped_peer_by_the_mailbox(void)
{
    static const struct control_message closing[] = {
        {CONTROL_RETURN, {REASON_STALL, true, REASON_STALL}},
        {CONTROL_STOP, {0, 2}},
        {CONTROL_KEPT, {0}},
        {CONTROL_LEAVE, {true}},
        {CONTROL_REPLAY, {123, true}},
        {CONTROL_END, {45678}}};
    struct control_message message;

    open_link();
    end_stop(&b, true);
    while (send_some(&a, 777) > 0)
        CALL(&a, flush);
    post(&a, CONTROL_OFFER, 0);
    for (size_t i = 0; i < COUNT_OF(closing); i++) {
        CALL(&a, post, &closing[i]);
        if (i >= 3)
            CU_ASSERT_FATAL(AWAIT(&a, CHANNEL_DELIVERY, channel->delivered));
    }

    const uint64_t sent = LOOK(&a, channel->sent - channel->stranded);

    CU_ASSERT(sent > 0 && LOOK(&a, channel->stranded) > 0 && failure_of(&a) == REASON_NONE);
    end_close(&a);
    ends_forget_peers();
    end_stop(&b, false);
    CU_ASSERT(AWAIT(&b, CHANNEL_IN, channel->failure == REASON_LINK_FAILED));
    CU_ASSERT_EQUAL(LOOK(&b, channel->arrived), sent);
    for (size_t i = 0; i < COUNT_OF(closing); i++)
        CU_ASSERT(CALL(&b, take_control, &message) && message.type == closing[i].type &&
                  memcmp(message.value, closing[i].value, sizeof message.value) == 0);
    CU_ASSERT(take_exactly(&b, sent, CHANNEL_CONSUME));
    end_close(&b);
}

static void a_shutdown_is_delivered_to_a_stopped_peer(void)
{
    open_link();
    end_stop(&b, true);
    CU_ASSERT_EQUAL(send_some(&a, 5000), 5000);
    post(&a, CONTROL_SHUTDOWN, 0);
    CU_ASSERT(AWAIT(&a, CHANNEL_DELIVERY, channel->delivered));
    CU_ASSERT_EQUAL(LOOK(&a, channel->released), 0);
    close_sound_link();
}

static void ends_with_different_mtus_agree(void)
{
    ends_describe(&a, &b);
    a.request.path_mtu = 1500;
    b.request.path_mtu = 9000;
    CU_ASSERT_FATAL(ends_connect(&a, &b));
    CU_ASSERT(send_some(&a, 30000) == 30000 && take_exactly(&b, 30000, CHANNEL_CONSUME));
    CU_ASSERT(send_some(&b, 30000) == 30000 && take_exactly(&a, 30000, CHANNEL_CONSUME));
    close_sound_link();
}

static void a_stopped_peer_is_not_a_dead_link(void)
{
    open_link();
    end_stop(&b, true);
    while (send_some(&a, 64 * KIB) > 0)
        continue;
    end_lock(&a);
    for (const uint64_t until = clock_now() + 2 * SECOND; clock_now() < until;)
        end_sleep(&a, CHANNEL_OUT, until);
    lock_release(&a.lock);
    end_stop(&b, false);
    CU_ASSERT(take_exactly(&b, LOOK(&a, channel->sent), CHANNEL_CONSUME));
    close_sound_link();
}

static void control_messages_keep_their_place_among_the_bytes(void)
{
    open_link();
    for (uint64_t i = 0; i < 100; i++) {
        for (int part = 0; part < 6; part++)
            CU_ASSERT_FATAL(AWAIT(&a, CHANNEL_OUT, channel->writable) && send_some(&a, 10) == 10);
        post(&a, CONTROL_SAMPLE, i);
        CU_ASSERT_FATAL(next_control_is(&b, CONTROL_SAMPLE, i));
        CU_ASSERT_EQUAL(LOOK(&b, channel->arrived), 60 * (i + 1));
    }
    close_sound_link();
}

static void reclaims_what_was_not_consumed(void)
{
    static char kept[128 * KIB];
    struct flow writer = {.end = &a, .to_send = 200 * KIB, .write_size = 5000};
    struct flow reader = {.end = &b, .to_receive = 200 * KIB};

    open_link();
    CU_ASSERT_FATAL(flows_run(&writer, &reader));
    CU_ASSERT(EVENTUALLY(released_of(&a) == 200 * KIB));
    /* These wrap round the end of the ring. */
    while (LOOK(&a, channel->sent) < 300 * KIB && AWAIT(&a, CHANNEL_OUT, channel->writable))
        send_some(&a, 300 * KIB - LOOK(&a, channel->sent));
    CU_ASSERT(take_exactly(&b, 123, CHANNEL_CONSUME));
    CALL(&a, fail, REASON_STALL);
    CALL(&a, reclaim, 200 * KIB + 123, kept + 100 * KIB - 123);
    CU_ASSERT(memcmp(kept, flow_bytes(200 * KIB + 123), 100 * KIB - 123) == 0);
    CU_ASSERT_EQUAL(LOOK(&a, channel->failure), REASON_STALL);
    CU_ASSERT(AWAIT(&b, CHANNEL_IN, channel->failure == REASON_LINK_FAILED));
    close_link();
}

static void only_the_end_that_is_left_sees_a_hang_up(void)
{
    for (int i = 0; i < 8; i++) {
        struct end *const leaver = i % 2 ? &a : &b;
        struct end *const left = i % 2 ? &b : &a;

        open_link();
        if (i / 2 % 2) {
            CALL(leaver, fail, REASON_STALL);
            CU_ASSERT_FALSE(LOOK(leaver, channel->hung_up));
        }
        end_close(leaver);
        /* The card may then know before rdma_cm has said so. */
        if (i / 4)
            send_some(left, 100);
        CU_ASSERT(AWAIT(left, CHANNEL_IN, channel->failure == REASON_LINK_FAILED));
        CU_ASSERT(LOOK(left, channel->hung_up));
        end_close(left);
        ends_forget_peers();
    }
}

static void the_first_send_takes_a_share_of_any_window(void)
{
    static const uint64_t windows[] = {16 * KIB, 40000, 256 * KIB, 3 * MIB, 64 * MIB};
    const uint64_t usual = settings.window;

    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        settings.window = windows[i];
        open_link();
        CU_ASSERT(send_some(&a, FLOW_PIECE_MAX) >= min_size(windows[i] / 8, 32 * KIB));
        CU_ASSERT(AWAIT(&a, CHANNEL_DELIVERY, channel->delivered));
        close_sound_link();
    }
    settings.window = usual;
}

static void an_idle_link_sets_no_timer(void)
{
    const struct timespec pause = {.tv_nsec = 10 * MILLISECOND};
    const uint64_t deadline = clock_now() + PATIENCE;
    int quiet = 0;

    open_link();
    for (int i = 0; i < 100; i++)
        send_some(&a, 10);
    CU_ASSERT(take_exactly(&b, 500, CHANNEL_CONSUME));
    while (quiet < 30 && clock_now() < deadline) {
        quiet = end_peer(&a)->task.due == NEVER && end_peer(&b)->task.due == NEVER ? quiet + 1 : 0;
        nanosleep(&pause, NULL);
    }
    CU_ASSERT_EQUAL(quiet, 30);
    CU_ASSERT_EQUAL(released_of(&a), 500);
    close_sound_link();
}

UNIT_MAIN(TEST(ping_pong), TEST(only_soft_roce_asks_for_the_core), TEST(peeks_and_discards),
          TEST(tiny_writes_pass_a_reader_that_is_elsewhere),
          TEST(the_whole_window_passes_a_reader_that_is_elsewhere),
          TEST(closing_messages_reach_a_stopped_peer_by_the_mailbox),
          TEST(a_shutdown_is_delivered_to_a_stopped_peer), TEST(ends_with_different_mtus_agree),
          TEST(a_stopped_peer_is_not_a_dead_link),
          TEST(control_messages_keep_their_place_among_the_bytes),
          TEST(reclaims_what_was_not_consumed), TEST(only_the_end_that_is_left_sees_a_hang_up),
          TEST(the_first_send_takes_a_share_of_any_window), TEST(an_idle_link_sets_no_timer))
