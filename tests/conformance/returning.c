/* A busy connection that has gone back to TCP shifts again, unless the cause was a final one. */
#include "tests/conformance/conformance.h"

/* Twice the longest that a connection waits before it tries again. */
#define PAST_ANY_BACKOFF_MS 1000

STEP(let_a_child_read)
{
    const pid_t child = MUST(fork());
    int status;

    if (child == 0) {
        get(end, FEW);
        _exit(0);
    }
    MUST(waitpid(child, &status, 0));
    EQUAL(status, 0);
}

static void go_back_and_return(struct cast c, step_function *cause, enum reason reason)
{
    load_cast(c);
    tell(c.near, cause, 0);
    tell(c.far, expect_hand_back, reason);
    shift_again(c);
    converse(c.near, c.far);
}

static void return_after(step_function *cause, enum reason reason)
{
    const struct cast c = warm_cast();

    go_back_and_return(c, cause, reason);
    go_back_and_return(c, cause, reason);
}

CASE(after_a_spawn, PROCESSES)
{
    return_after(run_a_command, REASON_ESCAPE);
}

CASE(after_a_failed_exec, PROCESSES)
{
    return_after(fail_to_exec, REASON_ESCAPE);
}

CASE(after_seteuid, PROCESSES | LIMITS)
{
    return_after(change_user_and_back, REASON_SANDBOX);
}

CASE(after_a_child_has_read, PROCESSES)
{
    return_after(let_a_child_read, REASON_FORK);
}

CASE(dozens_of_times, PROCESSES | SLOW)
{
    static const struct {
        step_function *step;
        enum reason reason;
    } causes[] = {
        {run_a_command, REASON_ESCAPE},
        {let_a_child_read, REASON_FORK},
        {fail_to_exec, REASON_ESCAPE},
    };
    const struct cast c = warm_cast();

    for (unsigned round = 0; round < count_or(24); round++) {
        const size_t cause = round % COUNT_OF(causes);

        trying("round %u", round);
        go_back_and_return(round % 2 ? c : (struct cast){c.far, c.near}, causes[cause].step,
                           causes[cause].reason);
    }
}

static void shift_pair_again(struct pair p)
{
    expect_shifts(p.near, p.near->shifts + 1);
    expect_shifts(p.far, p.far->shifts + 1);
    warm_up(p);
}

CASE_WITH(after_a_stall, 0, SMALL_WINDOW " " DEFAULT_STALL)
{
    const struct pair p = warm_pair();

    for (int round = 0; round < 3; round++) {
        put(p.near, BEYOND_THE_WINDOW);
        expect_hand_back(p.near, REASON_STALL);
        get_unread(p.far);
        shift_pair_again(p);
    }
}

static void return_after_leaving_unread(size_t size, enum reason reason)
{
    const struct pair p = warm_pair();

    put(p.near, size);
    expect_hand_back(p.far, reason);
    get_unread(p.far);
    shift_pair_again(p);
}

CASE_WITH(after_a_few_bytes_stayed_unread, 0, DEFAULT_STALL)
{
    return_after_leaving_unread(FEW, REASON_HIDDEN_IO);
}

CASE_WITH(after_most_of_a_window_stayed_unread, 0, SMALL_WINDOW " " DEFAULT_STALL)
{
    return_after_leaving_unread(window_size() * 3 / 4, REASON_STALL);
}

/* As in a pool: requests come so far apart that any handshake has timed out before the next. */
CASE_WITH(after_a_quiet_start, PROCESSES | NATIVE, "SHUNT_MEET_TIMEOUT_MS=40 SHUNT_SHIFT_AFTER=1")
{
    const struct cast c = cold_cast();

    for (int round = 0; round < 20; round++) {
        tell(c.near, put, 1);
        nap_ms(50);
        tell(c.far, get, 1);
        nap_ms(50);
    }
    warm_up_cast(c);
    converse(c.near, c.far);
}

static void expect_final(const struct end *end)
{
    const struct record record = record_of(end);

    EQUAL(record.shifts, 1);
    EQUAL(record.reason, REASON_ESCAPE);
    EQUAL(record.sending_on, CARRIER_TCP);
    EQUAL(record.receiving_on, CARRIER_TCP);
}

/* The far ends may try again, and their failed handshakes must leave the reason alone. */
CASE_WITH(never_after_a_final_cause, SHUNT_ONLY, "SHUNT_SHIFT_AFTER=4")
{
    const struct pair pairs[] = {warm_pair(), warm_pair(), warm_pair()};

    CHECK(fdopen(pairs[0].near->fd, "r") != NULL);
    MUST(dup2(pairs[1].near->fd, STDIN_FILENO));
    set_option(pairs[2].near->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    for (const int64_t since = now_ms(); now_ms() - since < PAST_ANY_BACKOFF_MS; nap_ms(1))
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            exchange(pairs[i]);
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        expect_hand_back(pairs[i].far, REASON_ESCAPE);
        expect_final(pairs[i].near);
        expect_final(pairs[i].far);
    }
}
