/* Full windows, many small writes, huge calls and idleness. */
#include "tests/conformance/conformance.h"

#include <sched.h>
#include <time.h>

#define TINY_WRITES 20000

CASE_WITH(tiny_writes_to_a_reader_that_is_away, 0, NO_STALL)
{
    const struct pair p = warm_pair();

    for (int i = 0; i < TINY_WRITES; i++)
        put(p.near, 1);
    await_unread(p.far);
    get_unread(p.far);
}

STEP(put_tiny)
{
    for (size_t i = 0; i < argument; i++)
        put(end, 1);
}

CASE_WITH(tiny_writes_to_another_process, PROCESSES, NO_STALL)
{
    const struct cast c = warm_cast();

    tell(c.near, put_tiny, TINY_WRITES);
    tell(c.far, get_unread, 0);
}

CASE(unread_stream_survives_refills, 0)
{
    const struct pair p = warm_pair();

    set_option(p.far->fd, SOL_SOCKET, SO_RCVBUF, 100 * KIB);
    for (int round = 0; round < 3; round++) {
        fill(p.near);
        EQUAL(events_now(p.near), 0);
        get(p.far, unread(p.far) - 1000);
        await_event(p.near, POLLOUT);
        CHECK(send_once(p.near, MIB, MSG_DONTWAIT) > 0);
    }
    get_unread(p.far);
}

/* Reads slowly until the link is up, so that the one call cannot end before the shift. */
static void read_through_the_shift(struct end *end, size_t size)
{
    for (; size > 0 && record_of(end).carrier != options.carrier; size -= 16 * KIB) {
        get(end, 16 * KIB);
        nap_ms(patience_ms() / 1000);
    }
    get(end, size);
}

static void expect_mostly_on_link(struct pair p)
{
    EQUAL(record_of(p.near).carrier, options.carrier);
    CHECK(!on_link() || record_of(p.near).sent[PATH_TCP] < FLOOD);
    warm_up(p);
}

CASE(one_huge_write_shifts_midway, THREADS)
{
    const struct pair p = cold_pair();

    set_option(p.near->fd, SOL_SOCKET, SO_SNDBUF, 128 * KIB);

    struct call *writer = start_call(write_once, p.near, FLOOD);

    read_through_the_shift(p.far, FLOOD);
    EQUAL(join_call(writer), FLOOD);
    expect_mostly_on_link(p);
}

CASE(one_huge_read_shifts_midway, THREADS)
{
    const struct pair p = cold_pair();
    struct call *reader = start_call(wait_all, p.far, FLOOD);
    size_t left = FLOOD;

    for (; left > 0 && record_of(p.near).carrier != options.carrier; left -= 16 * KIB) {
        put(p.near, 16 * KIB);
        nap_ms(patience_ms() / 1000);
    }
    put(p.near, left);
    EQUAL(join_call(reader), FLOOD);
    expect_mostly_on_link(p);
}

CASE(large_sends_cross, THREADS)
{
    const struct pair p = warm_pair();
    struct call *calls[] = {
        start_call(write_once, p.near, 4 * MIB),
        start_call(write_once, p.far, 4 * MIB),
        start_call(read_all, p.near, 4 * MIB),
        start_call(read_all, p.far, 4 * MIB),
    };

    for (size_t i = 0; i < COUNT_OF(calls); i++)
        EQUAL(join_call(calls[i]), 4 * MIB);
}

/* Large enough for zero copy, small enough for any window: neither send may wait for a read. */
CASE_WITH(both_ends_send_before_they_read, PROCESSES, "SHUNT_ZCOPY_THRESHOLD=16384")
{
    const struct cast c = warm_cast();

    for (int round = 0; round < 5; round++) {
        begin(c.far, put, 40000);
        tell(c.near, put, 40000);
        finish(c.far);
        tell(c.near, get_unread, 0);
        tell(c.far, get_unread, 0);
    }
}

CASE_WITH(stall_in_one_direction_hands_back, 0, SMALL_WINDOW " SHUNT_STALL_TIMEOUT_MS=300")
{
    const struct pair p = warm_pair();

    put(p.near, BEYOND_THE_WINDOW);
    get_unread(p.far);
    expect_hand_back(p.near, REASON_STALL);
    exchange(p);
}

CASE_WITH(stall_in_both_directions_hands_back, PROCESSES, SMALL_WINDOW " " DEFAULT_STALL)
{
    const struct cast c = warm_cast();

    begin(c.far, put, BEYOND_THE_WINDOW);
    tell(c.near, put, BEYOND_THE_WINDOW);
    finish(c.far);
    tell(c.near, expect_hand_back, REASON_STALL);
    converse(c.near, c.far);
}

CASE_WITH(stall_in_a_wait_for_room_hands_back, 0, SMALL_WINDOW " SHUNT_STALL_TIMEOUT_MS=300")
{
    const struct pair p = warm_pair();

    while (unread(p.far) < BEYOND_THE_WINDOW) {
        await_event(p.near, POLLOUT);
        MUST(send_once(p.near, 8 * KIB, MSG_DONTWAIT));
    }
    get_unread(p.far);
    expect_hand_back(p.near, REASON_STALL);
}

CASE_WITH(slow_reader_is_no_stall, THREADS, SMALL_WINDOW " SHUNT_STALL_TIMEOUT_MS=1000")
{
    const struct pair p = warm_pair();
    struct call *writer = start_call(write_once, p.near, 500 * KIB);

    for (int i = 0; i < 15; i++) {
        nap_ms(100);
        get(p.far, KIB);
    }
    get(p.far, 485 * KIB);
    EQUAL(join_call(writer), 500 * KIB);
}

static int64_t processor_ms(void)
{
    return clock() / (CLOCKS_PER_SEC / 1000);
}

/* A spin on the peer's own core is always in vain: two in each round would use a millisecond. */
CASE_WITH(spinning_stops_on_a_shared_core, NATIVE, "SHUNT_SPIN_US=500")
{
    const size_t rounds = 4000;
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(MUST(sched_getcpu()), &one);
    MUST(sched_setaffinity(0, sizeof(one), &one));

    const struct pair p = warm_pair();
    const int64_t used = processor_ms();
    struct call *peer = start_call(echo, p.far, rounds);

    for (size_t i = 0; i < rounds; i++) {
        put(p.near, 1);
        get(p.near, 1);
    }
    join_call(peer);
    CHECK(processor_ms() - used < (int64_t)rounds / 4);
}

/* In a quiet half second nothing wakes but the nap itself, and no thread spins. */
static bool half_a_second_is_quiet(void)
{
    const long before = sleeps_of(RUSAGE_SELF);
    const int64_t used = processor_ms();

    nap_ms(500);
    return sleeps_of(RUSAGE_SELF) - before <= 1 && processor_ms() - used < 25;
}

CASE(idle_uses_no_processor, 0)
{
    const struct pair p = warm_pair();
    struct call *calls[16];
    size_t count = 0;

    calls[count++] = blocked_call(read_once, p.far, 1);
    EACH (waiter, waiters)
        calls[count++] = blocked_call(await_input_by, p.near, waiter - waiters);
    AWAIT(half_a_second_is_quiet());
    put(p.near, 1);
    put(p.far, 1);
    while (count > 0)
        EQUAL(join_call(calls[--count]), 1);
}

CASE(idle_after_a_half_close, 0)
{
    const struct pair p = warm_pair();

    put(p.near, 1000);
    shut(p.near, SHUT_WR);

    struct call *call = blocked_call(await_input_by, p.near, 0);

    AWAIT(half_a_second_is_quiet());
    close_end(p.far);
    EQUAL(join_call(call), 1);
    AWAIT(half_a_second_is_quiet());
}
