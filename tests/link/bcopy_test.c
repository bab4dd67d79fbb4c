/* Copied payload, notes and credits. */
#include "config/config.h"
#include "link/worker.h"
#include "tests/link/fixture.h"

static void ping_pong(void)
{
    open_link();
    for (size_t round = 1; round <= 300; round++) {
        CU_ASSERT_EQUAL_FATAL(send_some(&a, round), round);
        CU_ASSERT_FATAL(take_exactly(&b, round, LINK_CONSUME));
        CU_ASSERT_EQUAL_FATAL(send_some(&b, 1), 1);
        CU_ASSERT_FATAL(take_exactly(&a, 1, LINK_CONSUME));
        CU_ASSERT_FATAL(LOOK(&a, link->released == link->sent));
    }
    close_sound_link();
}

static void only_soft_roce_asks_for_the_core(void)
{
    open_link();
    worker_may_need_core = false;
    CU_ASSERT_EQUAL(send_some(&a, 1), 1);
    CU_ASSERT_EQUAL(worker_may_need_core, LOOK(&a, strncmp(link->device, "rxe", 3) == 0));
    CU_ASSERT(take_exactly(&b, 1, LINK_CONSUME));
    close_sound_link();
}

static void peeks_and_discards(void)
{
    open_link();
    CU_ASSERT_EQUAL(send_some(&a, 30000), 30000);
    CU_ASSERT(take_exactly(&b, 20000, LINK_PEEK));
    CU_ASSERT(take_exactly(&b, 9000, LINK_DISCARD));
    CU_ASSERT(take_exactly(&b, 21000, LINK_CONSUME));
    CU_ASSERT(AWAIT(&a, LINK_DELIVERY, link->released == 30000));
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
    CU_ASSERT(take_exactly(&b, 20000, LINK_CONSUME));
    close_sound_link();
}

static void the_whole_window_passes_a_reader_that_is_elsewhere(void)
{
    open_link();
    while (LOOK(&a, link->sent) < settings.window * 3 / 4) {
        CU_ASSERT_FATAL(AWAIT(&a, LINK_OUT, link->writable));
        send_some(&a, 100);
        CALL(&a, flush);
    }
    while (send_some(&a, 1000) == 1000)
        continue;

    const uint64_t sent = LOOK(&a, link->sent);

    CU_ASSERT(sent <= settings.window);
    CU_ASSERT_FALSE(LOOK(&a, link->writable));
    CU_ASSERT(AWAIT(&a, LINK_DELIVERY, link->delivered));
    CU_ASSERT_EQUAL(LOOK(&a, link->released), 0);
    CU_ASSERT(take_exactly(&b, sent, LINK_CONSUME));
    CU_ASSERT(AWAIT(&a, LINK_OUT, link->writable));
    close_sound_link();
}

static void closing_needs_no_help_from_a_stopped_peer(void)
{
    open_link();
    end_stop(&b, true);
    while (send_some(&a, 777) > 0)
        CALL(&a, flush);
    for (uint64_t i = 0; i < 5; i++)
        post(&a, NOTE_OFFER, i);
    post(&a, NOTE_STOP, 5);
    post(&a, NOTE_HAND_BACK, 6);
    post(&a, NOTE_SHUTDOWN, 7);
    post(&a, NOTE_CLOSE, 8);
    CU_ASSERT(AWAIT(&a, LINK_DELIVERY, link->delivered));

    const uint64_t sent = LOOK(&a, link->sent);

    CU_ASSERT_EQUAL(LOOK(&a, link->failure), REASON_NONE);
    end_close(&a);
    end_stop(&b, false);
    CU_ASSERT(AWAIT(&b, LINK_IN, link->failure == REASON_LINK_FAILED));
    CU_ASSERT_EQUAL(LOOK(&b, link->arrived), sent);
    for (uint64_t i = 0; i < 5; i++)
        CU_ASSERT(next_note_is(&b, NOTE_OFFER, i));
    CU_ASSERT(next_note_is(&b, NOTE_STOP, 5));
    CU_ASSERT(next_note_is(&b, NOTE_HAND_BACK, 6));
    CU_ASSERT(next_note_is(&b, NOTE_SHUTDOWN, 7));
    CU_ASSERT(next_note_is(&b, NOTE_CLOSE, 8));
    CU_ASSERT(take_exactly(&b, sent, LINK_CONSUME));
    end_close(&b);
}

static void a_shutdown_is_delivered_to_a_stopped_peer(void)
{
    open_link();
    end_stop(&b, true);
    CU_ASSERT_EQUAL(send_some(&a, 20000), 20000);
    post(&a, NOTE_SHUTDOWN, 0);
    CU_ASSERT(AWAIT(&a, LINK_DELIVERY, link->delivered));
    CU_ASSERT_EQUAL(LOOK(&a, link->released), 0);
    close_sound_link();
}

static void ends_with_different_mtus_agree(void)
{
    ends_describe(&a, &b);
    a.request.path_mtu = 1500;
    b.request.path_mtu = 9000;
    CU_ASSERT_FATAL(ends_meet(&a, &b));
    CU_ASSERT(send_some(&a, 30000) == 30000 && take_exactly(&b, 30000, LINK_CONSUME));
    CU_ASSERT(send_some(&b, 30000) == 30000 && take_exactly(&a, 30000, LINK_CONSUME));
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
        end_sleep(&a, LINK_OUT, until);
    lock_release(&a.lock);
    end_stop(&b, false);
    CU_ASSERT(take_exactly(&b, LOOK(&a, link->sent), LINK_CONSUME));
    close_sound_link();
}

static void notes_keep_their_place_among_the_bytes(void)
{
    open_link();
    for (uint64_t i = 0; i < 100; i++) {
        for (int part = 0; part < 6; part++)
            CU_ASSERT_FATAL(AWAIT(&a, LINK_OUT, link->writable) && send_some(&a, 10) == 10);
        post(&a, NOTE_SAMPLE, i);
        CU_ASSERT_FATAL(next_note_is(&b, NOTE_SAMPLE, i));
        CU_ASSERT_EQUAL(LOOK(&b, link->arrived), 60 * (i + 1));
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
    CU_ASSERT(AWAIT(&a, LINK_DELIVERY, link->released == 200 * KIB));
    /* These wrap round the end of the ring. */
    while (LOOK(&a, link->sent) < 300 * KIB && AWAIT(&a, LINK_OUT, link->writable))
        send_some(&a, 300 * KIB - LOOK(&a, link->sent));
    CU_ASSERT(take_exactly(&b, 123, LINK_CONSUME));
    CALL(&a, fail, REASON_STALL);
    CALL(&a, reclaim, 200 * KIB + 123, kept + 100 * KIB - 123);
    CU_ASSERT(memcmp(kept, flow_bytes(200 * KIB + 123), 100 * KIB - 123) == 0);
    CU_ASSERT_EQUAL(LOOK(&a, link->failure), REASON_STALL);
    CU_ASSERT(AWAIT(&b, LINK_IN, link->failure == REASON_LINK_FAILED));
    close_link();
}

static void an_idle_link_sets_no_timer(void)
{
    const struct timespec pause = {.tv_nsec = 10 * MILLISECOND};
    const uint64_t deadline = clock_now() + PATIENCE;
    int quiet = 0;

    open_link();
    for (int i = 0; i < 100; i++)
        send_some(&a, 10);
    CU_ASSERT(take_exactly(&b, 500, LINK_CONSUME));
    while (quiet < 30 && clock_now() < deadline) {
        quiet = a.task.due == NEVER && b.task.due == NEVER ? quiet + 1 : 0;
        nanosleep(&pause, NULL);
    }
    CU_ASSERT_EQUAL(quiet, 30);
    CU_ASSERT_EQUAL(LOOK(&a, link->released), 500);
    close_sound_link();
}

UNIT_MAIN(TEST(ping_pong), TEST(only_soft_roce_asks_for_the_core), TEST(peeks_and_discards),
          TEST(tiny_writes_pass_a_reader_that_is_elsewhere),
          TEST(the_whole_window_passes_a_reader_that_is_elsewhere),
          TEST(closing_needs_no_help_from_a_stopped_peer),
          TEST(a_shutdown_is_delivered_to_a_stopped_peer), TEST(ends_with_different_mtus_agree),
          TEST(a_stopped_peer_is_not_a_dead_link), TEST(notes_keep_their_place_among_the_bytes),
          TEST(reclaims_what_was_not_consumed), TEST(an_idle_link_sets_no_timer))
