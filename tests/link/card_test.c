/* What only the simulated card can be made to do. Each test names the profiles that it is for. */
#include "config/config.h"
#include "tests/link/fixture.h"

#include <unistd.h>

static void stick(enum simcard_call call)
{
    card_settings.stuck = call;
    SIMCARD(simcard_configure)(&card_settings);
}

static void meet_until_stuck(enum simcard_call call)
{
    const uint64_t deadline = clock_now() + PATIENCE;

    stick(call);
    ends_describe(&a, &b);
    end_start(&a);
    end_start(&b);
    while (SIMCARD(simcard_count)().stuck_calls == 0 && clock_now() < deadline)
        usleep(1000);
    CU_ASSERT_EQUAL(SIMCARD(simcard_count)().stuck_calls, 1);
}

static void unstick_and_expect_nothing_left(void)
{
    stick(0);
    CU_ASSERT(service_await_end(clock_now() + PATIENCE));

    const struct simcard_counters left = SIMCARD(simcard_count)();

    CU_ASSERT_EQUAL(left.ids + left.queue_pairs + left.pinned, 0);
}

/* iWARP. */
static void a_stuck_call_holds_nothing_else_up(void)
{
    for (enum simcard_call call = SIMCARD_LISTEN; call <= SIMCARD_ACCEPT; call++) {
        meet_until_stuck(call);
        CU_ASSERT(service_is_free());
        stick(0);
        CU_ASSERT_FATAL(!end_await_meeting(&a) && !end_await_meeting(&b));
        CU_ASSERT(AWAIT(&a, LINK_OUT, link->writable) && send_some(&a, 9) == 9);
        CU_ASSERT(take_exactly(&b, 9, LINK_CONSUME));
        CU_ASSERT_EQUAL(a.shares, 0);
        close_sound_link();
    }
}

/* iWARP. */
static void a_meeting_can_be_cancelled_in_a_stuck_call(void)
{
    for (enum simcard_call call = SIMCARD_LISTEN; call <= SIMCARD_ACCEPT; call++) {
        meet_until_stuck(call);
        CU_ASSERT_FATAL(service_is_free());
        CU_ASSERT_EQUAL(a.shares, call == SIMCARD_LISTEN);
        close_link();
        CU_ASSERT_EQUAL(a.shares, 0);
        unstick_and_expect_nothing_left();
    }
}

/* iWARP. */
static void abandoned_calls_count_as_meetings(void)
{
    const uint64_t usual = settings.max_meetings;

    settings.max_meetings = 1;
    for (enum simcard_call call = SIMCARD_LISTEN; call <= SIMCARD_ACCEPT; call++) {
        meet_until_stuck(call);
        close_link();
        ends_describe(&a, &b);
        a.request.deadline = b.request.deadline = 0;
        end_start(&a);
        end_start(&b);
        CU_ASSERT_EQUAL(end_await_meeting(&a), REASON_RESOURCES);
        CU_ASSERT_EQUAL(end_await_meeting(&b), REASON_RESOURCES);
        close_link();
        unstick_and_expect_nothing_left();
    }
    open_link();
    close_sound_link();
    settings.max_meetings = usual;
}

/* iWARP. */
static void a_handshake_that_outlasts_its_credentials_is_freed(void)
{
    meet_until_stuck(SIMCARD_CONNECT);
    close_link();
    card_settings.denies_events = true;
    unstick_and_expect_nothing_left();
    card_settings.denies_events = false;
    SIMCARD(simcard_configure)(&card_settings);
}

/* RoCE. */
static void packets_fit_a_hop_that_either_socket_knows_of(void)
{
    card_settings.port_mtu[0] = card_settings.port_mtu[1] = 4096;
    card_settings.hop_mtu = 1024;
    SIMCARD(simcard_configure)(&card_settings);
    for (int i = 0; i < 2; i++) {
        ends_describe(&a, &b);
        a.request.path_mtu = i ? 9000 : 1500;
        b.request.path_mtu = i ? 1500 : 9000;
        CU_ASSERT_FATAL(ends_meet(&a, &b));
        CU_ASSERT(send_some(&a, 30000) == 30000 && take_exactly(&b, 30000, LINK_CONSUME));
        CU_ASSERT(send_some(&b, 30000) == 30000 && take_exactly(&a, 30000, LINK_CONSUME));
        CU_ASSERT_EQUAL(SIMCARD(simcard_count)().oversized_packets, 0);
        close_sound_link();
    }
}

UNIT_MAIN(TEST(a_stuck_call_holds_nothing_else_up),
          TEST(a_meeting_can_be_cancelled_in_a_stuck_call), TEST(abandoned_calls_count_as_meetings),
          TEST(a_handshake_that_outlasts_its_credentials_is_freed),
          TEST(packets_fit_a_hop_that_either_socket_knows_of))
