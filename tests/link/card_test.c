/* What only the simulated card can be made to do. Each test names the profiles that it is for. */
#include "config/config.h"
#include "sdp/service/attempt.h"
#include "tests/link/fixture.h"

#include <sys/resource.h>

static void stick(enum simcard_call call)
{
    card_settings.stuck = call;
    SIMCARD(simcard_configure)(&card_settings);
}

static void await_stuck_calls(uint64_t count)
{
    CU_ASSERT(EVENTUALLY(SIMCARD(simcard_count)().stuck_calls == count));
}

static void connect_until_stuck(enum simcard_call call)
{
    stick(call);
    ends_describe(&a, &b);
    end_start(&a);
    end_start(&b);
    await_stuck_calls(1);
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
        connect_until_stuck(call);
        CU_ASSERT(service_is_free());
        stick(0);
        CU_ASSERT_FATAL(!end_await_handshake(&a) && !end_await_handshake(&b));
        CU_ASSERT(passes(&a, &b, 9));
        CU_ASSERT_EQUAL(a.shares, 0);
        close_sound_link();
    }
}

/* iWARP. */
static void a_handshake_can_be_cancelled_in_a_stuck_call(void)
{
    for (enum simcard_call call = SIMCARD_LISTEN; call <= SIMCARD_ACCEPT; call++) {
        connect_until_stuck(call);
        CU_ASSERT_FATAL(service_is_free());
        /* The caller can get stuck before the listener's own thread is back from listening. */
        CU_ASSERT(EVENTUALLY(a.shares == (call == SIMCARD_LISTEN)));
        close_link();
        CU_ASSERT_EQUAL(a.shares, 0);
        unstick_and_expect_nothing_left();
    }
}

/* iWARP. */
static void abandoned_calls_count_as_handshakes(void)
{
    const uint64_t usual = settings.max_meetings;

    settings.max_meetings = 1;
    for (enum simcard_call call = SIMCARD_LISTEN; call <= SIMCARD_ACCEPT; call++) {
        connect_until_stuck(call);
        close_link();
        ends_describe(&a, &b);
        a.request.deadline = b.request.deadline = 0;
        end_start(&a);
        end_start(&b);
        CU_ASSERT_EQUAL(end_await_handshake(&a), REASON_RESOURCES);
        CU_ASSERT_EQUAL(end_await_handshake(&b), REASON_RESOURCES);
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
    connect_until_stuck(SIMCARD_CONNECT);
    close_link();
    card_settings.denies_events = true;
    unstick_and_expect_nothing_left();
    card_settings.denies_events = false;
    SIMCARD(simcard_configure)(&card_settings);
}

/* iWARP. The call that was given up gets through too, and must not take the other's place. */
static void a_stuck_call_is_made_anew(void)
{
    for (enum simcard_call call = SIMCARD_CONNECT; call <= SIMCARD_ACCEPT; call++) {
        const uint64_t began = clock_now();

        connect_until_stuck(call);
        await_stuck_calls(2);
        CU_ASSERT(clock_now() - began >= ATTEMPT_PATIENCE);
        stick(0);
        CU_ASSERT_FATAL(!end_await_handshake(&a) && !end_await_handshake(&b));
        CU_ASSERT(passes(&a, &b, 9));
        close_sound_link();
        unstick_and_expect_nothing_left();
    }
}

/* iWARP. */
static void a_call_from_an_earlier_handshake_is_passed_over(void)
{
    connect_until_stuck(SIMCARD_CONNECT);

    const struct handshake_request request = b.request;

    end_close(&b);
    stick(0);
    usleep(200000);
    b = (struct end){.request = request, .tcp = -1};
    end_start(&b);
    CU_ASSERT_FATAL(!end_await_handshake(&a) && !end_await_handshake(&b));
    CU_ASSERT(passes(&a, &b, 9));
    close_sound_link();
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
        CU_ASSERT_FATAL(ends_connect(&a, &b));
        CU_ASSERT(send_some(&a, 30000) == 30000 && take_exactly(&b, 30000, CHANNEL_CONSUME));
        CU_ASSERT(send_some(&b, 30000) == 30000 && take_exactly(&a, 30000, CHANNEL_CONSUME));
        CU_ASSERT_EQUAL(SIMCARD(simcard_count)().oversized_packets, 0);
        close_sound_link();
    }
}

static int (*resolve_route)(struct rdma_cm_id *id, int timeout_ms);
static _Atomic unsigned calls;

static int count_call(struct rdma_cm_id *id, int timeout_ms)
{
    calls++;
    return resolve_route(id, timeout_ms);
}

/* Each begins with a path query. */
static void count_calls(void)
{
    service_pause();
    CU_ASSERT_EQUAL(library_load(), REASON_NONE);
    if (!resolve_route)
        resolve_route = rdma.rdma_resolve_route;
    rdma.rdma_resolve_route = count_call;
    calls = 0;
    service_resume();
}

static void call_briefly(void)
{
    count_calls();
    ends_describe(&a, &b);
    b.request.is_brief = true;
    end_start(&b);
    CU_ASSERT_EQUAL(end_await_handshake(&b), REASON_NO_PEER);
    CU_ASSERT(calls == 1 && clock_now() < b.request.deadline);
    end_close(&b);
    ends_forget_peers();
}

/* Any. */
static void a_brief_caller_calls_once(void)
{
    call_briefly();
}

/* Any. The pauses double from 4 ms, and the eleventh and later ones last 3 s. */
static void a_host_without_shunt_costs_a_few_calls_in_all(void)
{
    static struct end callers[100];
    const uint64_t began = clock_now();

    count_calls();
    for (struct end *each = callers; each < callers + COUNT_OF(callers); each++) {
        ends_describe(&a, each);
        each->request.is_expected = false;
        each->request.deadline = clock_now() + 2 * SECOND;
        end_start(each);
    }
    for (struct end *each = callers; each < callers + COUNT_OF(callers); each++) {
        CU_ASSERT_EQUAL(end_await_handshake(each), REASON_NO_PEER);
        end_close(each);
    }
    CU_ASSERT(calls >= 1 && calls <= 11 + (clock_now() - began) / (3 * SECOND));
    ends_forget_peers();
    unstick_and_expect_nothing_left();
}

/* iWARP. One listener has accepted a call by its deadline, and the other has not been called. */
static void progress_gives_listeners_more_time(void)
{
    static struct end c, d, e, f;
    const uint64_t deadline = clock_now() + 3 * SECOND;

    settings.meet_timeout_ms = PATIENCE / MILLISECOND;
    ends_describe(&c, &d);
    ends_describe(&e, &f);
    c.request.deadline = deadline;
    end_start(&c);
    CU_ASSERT_FATAL(ends_connect(&e, &f));
    end_close(&e);
    end_close(&f);
    ends_forget_peers();

    stick(SIMCARD_ACCEPT);
    ends_describe(&a, &b);
    a.request.deadline = deadline;
    a.request.peer.v4.sin_port = b.request.local.v4.sin_port = htons(1);
    end_start(&a);
    end_start(&b);
    await_stuck_calls(1);
    CU_ASSERT(EVENTUALLY(clock_now() > deadline) && service_is_free());
    stick(0);
    CU_ASSERT(!end_await_handshake(&a) && !end_await_handshake(&b));
    end_start(&d);
    CU_ASSERT(!end_await_handshake(&c) && !end_await_handshake(&d));
    end_close(&c);
    end_close(&d);
    close_link();
}

/* RoCE. The silence lasts, so this comes last. */
static void a_silent_host_is_called_anew_unless_briefly(void)
{
    const uint64_t began = clock_now();

    card_settings.cut = SIMCARD_ONE_WAY;
    card_settings.cut_device = 1; /* the listener's */
    SIMCARD(simcard_configure)(&card_settings);
    SIMCARD(simcard_cut)();
    call_briefly();
    CU_ASSERT(clock_now() - began >= SECOND);
    count_calls();
    ends_describe(&a, &b);
    end_start(&b);
    CU_ASSERT(EVENTUALLY(calls >= 2) && clock_now() - began >= SECOND + ATTEMPT_PATIENCE);
    CU_ASSERT(EVENTUALLY(calls >= 3) && clock_now() - began >= SECOND + 3 * ATTEMPT_PATIENCE);
    end_close(&b);
}

static void expect_lack(const struct simcard_settings *card, struct end *lacking, enum detail lack)
{
    SIMCARD(simcard_configure)(card);
    ends_describe(&a, &b);
    end_start(&a);
    end_start(&b);
    CU_ASSERT_EQUAL(end_await_handshake(&a), detail_reason(lack));
    CU_ASSERT_EQUAL(end_await_handshake(&b), detail_reason(lack));
    CU_ASSERT_EQUAL(lacking->request.detail, lack);
    CU_ASSERT_EQUAL((lacking == &a ? &b : &a)->request.detail, detail_far(lack));
    close_link();
    unstick_and_expect_nothing_left();
}

/* Any. The caller comes first to the card's last queue pair, and to its lack of memory. */
static void both_ends_know_who_lacks_what(void)
{
    struct simcard_settings card = card_settings;
    struct rlimit limit;

    /* Shunt blames the limit only if there is one. */
    getrlimit(RLIMIT_MEMLOCK, &limit);
    limit.rlim_cur = min_size(limit.rlim_cur, 8 * MIB);
    CU_ASSERT_FATAL(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    card.max_queue_pairs = 1;
    expect_lack(&card, &a, DETAIL_NO_QUEUE_PAIR);
    card = card_settings;
    card.pins_queues = false;
    card.max_pinned = 0;
    expect_lack(&card, &b, detail_plain(REASON_MEMLOCK));
}

UNIT_MAIN(TEST(a_stuck_call_holds_nothing_else_up),
          TEST(a_handshake_can_be_cancelled_in_a_stuck_call),
          TEST(abandoned_calls_count_as_handshakes),
          TEST(a_handshake_that_outlasts_its_credentials_is_freed), TEST(a_stuck_call_is_made_anew),
          TEST(a_call_from_an_earlier_handshake_is_passed_over),
          TEST(packets_fit_a_hop_that_either_socket_knows_of), TEST(a_brief_caller_calls_once),
          TEST(a_host_without_shunt_costs_a_few_calls_in_all),
          TEST(a_silent_host_is_called_anew_unless_briefly), TEST(both_ends_know_who_lacks_what),
          TEST(progress_gives_listeners_more_time))
