/* What earlier connections to a port did decides when a new one shifts. */
#include "stats/detail.h"
#include "tests/conformance/conformance.h"

#define STREAK 8
#define MOST_TRIES 10

/* Of two calls at each end: too few to make a connection busy. */
#define FEW_ROUNDS 12

static void close_on_any_carrier(struct pair p)
{
    p.near->settled = p.far->settled = true;
    close_end(p.far);
    close_end(p.near);
}

/* Busy, and slow enough for a handshake, but too short to repay one. Says whether it shifted. */
static bool live_briefly(struct pair p)
{
    for (int round = 0; round < 35; round++) {
        exchange(p);
        nap_ms(round > 15);
    }

    const bool shifted = record_of(p.near).shifts + record_of(p.far).shifts > 0;

    close_on_any_carrier(p);
    return shifted;
}

CASE(a_port_of_short_connections_stops_shifting, SHUNT_ONLY | SHM_ONLY)
{
    union endpoint address;
    int listener;

    /* A port with no history does shift, unless the machine is too busy for the handshake. */
    AWAIT((address = options.address, listener = listen_at(&address),
           live_briefly(pair_at(listener, &address))));
    for (int i = 0; i < 8; i++)
        CHECK(!live_briefly(pair_at(listener, &address)));
    warm_up(pair_at(listener, &address));
}

static struct pair pair_after_rounds(int listener, const union endpoint *address, int rounds)
{
    const struct pair p = pair_at(listener, address);

    for (int round = 0; round < rounds; round++)
        exchange(p);
    return p;
}

static void finish_long_life(struct pair p)
{
    warm_up(p);
    for (int round = 0; round < 100; round++)
        exchange(p);
    settle(p.near);
    settle(p.far);
    close_on_any_carrier(p);
}

static void live_long(int listener, const union endpoint *address, int connections)
{
    for (int i = 0; i < connections; i++)
        finish_long_life(pair_at(listener, address));
}

static void expect_no_handshake(struct pair p)
{
    CHECK(record_of(p.near).detail == DETAIL_NOT_BUSY);
    CHECK(record_of(p.far).detail == DETAIL_NOT_BUSY);
    p.near->settled = p.far->settled = true;
}

/* The server acts on an invitation only in a call, and only on a fresh one, so this may miss. */
static bool shifts_early(struct pair p)
{
    for (int round = 0; round < FEW_ROUNDS && !has_shifted(p.far); round++) {
        exchange(p);
        nap_ms(round);
    }
    return has_shifted(p.far);
}

/* A miss is made a long connection, which leaves the streak as it was. */
static struct pair shift_early(int listener, const union endpoint *address)
{
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        const struct pair p = pair_at(listener, address);

        if (shifts_early(p)) {
            warm_up(p);
            return p;
        }
        finish_long_life(p);
    }
    FAIL("no connection has shifted early");
}

CASE(a_port_of_long_connections_shifts_them_early, SHUNT_ONLY | SHM_ONLY)
{
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    live_long(listener, &address, STREAK - 1);
    expect_no_handshake(pair_after_rounds(listener, &address, FEW_ROUNDS));
    live_long(listener, &address, 1);

    const struct pair first = pair_after_rounds(listener, &address, 1);

    CHECK(record_of(first.near).detail != DETAIL_NOT_BUSY);
    finish_long_life(first);
    shift_early(listener, &address);
}

CASE(one_short_connection_ends_the_early_shifts, SHUNT_ONLY | SHM_ONLY)
{
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    live_long(listener, &address, STREAK);
    close_on_any_carrier(pair_after_rounds(listener, &address, 1));
    live_long(listener, &address, STREAK - 1);
    close_on_any_carrier(pair_after_rounds(listener, &address, 1));
    live_long(listener, &address, STREAK - 1);
    expect_no_handshake(pair_after_rounds(listener, &address, FEW_ROUNDS));
}

CASE(connections_that_stay_open_use_the_streak_up, SHUNT_ONLY | SHM_ONLY)
{
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    live_long(listener, &address, STREAK);
    shift_early(listener, &address);
    expect_no_handshake(pair_after_rounds(listener, &address, FEW_ROUNDS));
}

CASE(a_large_reply_does_not_make_a_connection_long, SHUNT_ONLY | SHM_ONLY)
{
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    live_long(listener, &address, STREAK);

    const struct pair p = shift_early(listener, &address);

    put(p.far, 16384);
    get(p.near, 16384);
    close_on_any_carrier(p);
    expect_no_handshake(pair_after_rounds(listener, &address, FEW_ROUNDS));
}

CASE_WITH(no_history_comes_before_a_chosen_shift_after, SHUNT_ONLY | SHM_ONLY,
          "SHUNT_SHIFT_AFTER=32")
{
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    live_long(listener, &address, STREAK);
    expect_no_handshake(pair_after_rounds(listener, &address, FEW_ROUNDS));
}

/* Only the server has made calls. */
static struct pair greet_after_a_streak(int listener, const union endpoint *address)
{
    live_long(listener, address, STREAK);

    const struct pair p = pair_at(listener, address);

    for (int call = 0; call < 2 * FEW_ROUNDS; call++)
        put(p.far, 1);
    return p;
}

/* Its clients may be new processes, which know nothing and would leave it calling in vain. */
CASE(a_server_does_not_start_early_by_itself, SHUNT_ONLY | SHM_ONLY)
{
    union endpoint address = options.address;
    const int listener = listen_at(&address);
    const struct pair p = greet_after_a_streak(listener, &address);

    expect_no_handshake(p);
    get_unread(p.near);
}

/* It may have left the socket to another process, whose writes a shift would not see. */
CASE(a_server_that_makes_no_call_ignores_an_early_client, SHUNT_ONLY | SHM_ONLY)
{
    union endpoint address = options.address;
    const int listener = listen_at(&address);
    const struct pair p = greet_after_a_streak(listener, &address);

    for (int call = 0; call < 2 * FEW_ROUNDS; call++)
        get(p.near, 1);
    CHECK(record_of(p.near).detail != DETAIL_NOT_BUSY);
    /* The same service thread has then dealt with this connection's invitation too. */
    live_long(listener, &address, 1);
    CHECK(record_of(p.far).detail == DETAIL_NOT_BUSY);
    warm_up(p);
}

CASE(a_connection_that_is_busy_at_once_is_judged_too, SHUNT_ONLY | SHM_ONLY)
{
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    live_long(listener, &address, STREAK);

    const struct pair p = pair_at(listener, &address);

    set_option(p.near->fd, SOL_SOCKET, SO_SNDBUF, 1 << 20);
    put(p.near, 256 << 10);
    get_unread(p.far);
    close_on_any_carrier(p);
    expect_no_handshake(pair_after_rounds(listener, &address, FEW_ROUNDS));
}
