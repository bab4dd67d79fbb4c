/* Running out of descriptors, memory and locked memory. */
#include "tests/conformance/conformance.h"

#define SHORT_MEETINGS "SHUNT_MEET_TIMEOUT_MS=2000"

static void limit(int resource, rlim_t value)
{
    const struct rlimit both = {value, value};

    MUST(setrlimit(resource, &both));
}

/* Shunt's descriptors, if it has any yet, lie beyond the new limit: it has none to give up. */
STEP(use_up_descriptors)
{
    int last = -1;

    limit(RLIMIT_NOFILE, 100);
    for (int fd; (fd = open("/dev/null", O_RDONLY)) >= 0;)
        last = fd;
    EQUAL(errno, EMFILE);
    for (size_t i = 0; i < argument; i++)
        close(last - (int)i);
}

STEP(use_up_memory)
{
    FILE *sizes = fopen("/proc/self/statm", "r");
    char line[128];

    CHECK(sizes && fgets(line, sizeof(line), sizes));
    (void)fclose(sizes);
    limit(RLIMIT_AS, strtoul(line, NULL, 10) * getpagesize() + argument);
}

/* Root may lock memory without limit, so a case first drops its capabilities. */
STEP(use_up_locked_memory)
{
    limit(RLIMIT_MEMLOCK, 0);
}

/* Leaves in its argument whether the end has shifted or has a reason to stay. */
STEP(see_if_decided)
{
    const struct record record = record_of(end);

    this_actor()->argument =
        has_shifted(end) || (record.reason != REASON_NONE && record.reason != REASON_SHORT);
}

static void converse_until_decided(struct cast c)
{
    for (int round = 0; round < 20; round++)
        converse(c.near, c.far);
    AWAIT((converse(c.near, c.far), tell(c.near, see_if_decided, 0), c.near->argument));
}

static void stay_on_tcp(step_function *shortage, size_t argument, enum reason reason)
{
    const struct cast c = cold_cast();

    tell(c.near, shortage, argument);
    converse_until_decided(c);
    tell(c.near, expect_tcp, reason);
    tell(c.near, shut, SHUT_WR);
    tell(c.far, get_eof, 0);
}

CASE_WITH(no_descriptors, PROCESSES | LIMITS, SHORT_MEETINGS)
{
    stay_on_tcp(use_up_descriptors, 0, REASON_RESOURCES);
}

CASE_WITH(no_memory, PROCESSES | LIMITS, SHORT_MEETINGS)
{
    stay_on_tcp(use_up_memory, 32 * KIB, REASON_RESOURCES);
}

CASE(no_locked_memory, PROCESSES | RDMA_ONLY)
{
    drop_capabilities(NULL, 0);
    stay_on_tcp(use_up_locked_memory, 0, REASON_MEMLOCK);
}

/* Each amount makes a different step of the meeting fail, or none. */
static void sweep(step_function *shortage, size_t first, size_t step, size_t last)
{
    for (size_t spare = first; spare <= last; spare += step) {
        const struct cast c = cold_cast();

        trying("%zu to spare", spare);
        tell(c.near, shortage, spare);
        converse_until_decided(c);
        end_of(c.near)->settled = end_of(c.far)->settled = true;
        converse(c.near, c.far);
        leave(c.near);
        tell(c.far, get_eof, 0);
        leave(c.far);
    }
}

CASE_WITH(few_descriptors, PROCESSES | LIMITS | SLOW, "SHUNT_MEET_TIMEOUT_MS=300")
{
    sweep(use_up_descriptors, 1, 1, 10);
}

CASE_WITH(little_memory, PROCESSES | LIMITS | SLOW, "SHUNT_MEET_TIMEOUT_MS=300")
{
    sweep(use_up_memory, 128 * KIB, 400 * KIB, 4 * MIB);
}

#define UNANSWERED 40

static size_t count_with_reason(const struct pair *pairs, enum reason reason)
{
    size_t count = 0;

    for (size_t i = 0; i < UNANSWERED; i++)
        count += record_of(pairs[i].near).reason == reason;
    return count;
}

/* The far ends have escaped, so nobody comes to the meetings of the near ones. */
static void make_unanswered(struct pair *pairs, bool near_accepts)
{
    for (size_t i = 0; i < UNANSWERED; i++) {
        pairs[i] = cold_pair();
        if (record_of(pairs[i].near).accepted != near_accepts)
            pairs[i] = (struct pair){pairs[i].far, pairs[i].near};
        set_option(pairs[i].far->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    }
}

static void exchange_on_each(const struct pair *pairs)
{
    for (size_t i = 0; i < UNANSWERED; i++)
        exchange(pairs[i]);
}

static void expect_each_on_tcp(const struct pair *pairs)
{
    exchange_on_each(pairs);
    for (size_t i = 0; i < UNANSWERED; i++)
        expect_tcp(pairs[i].far, REASON_ESCAPE);
}

CASE_WITH(pending_meetings_are_bounded, SHUNT_ONLY,
          "SHUNT_MAX_MEETINGS=2 SHUNT_SHIFT_AFTER=0 SHUNT_MEET_TIMEOUT_MS=1000")
{
    struct pair pairs[UNANSWERED];

    make_unanswered(pairs, false);

    const int before = open_descriptors();

    exchange_on_each(pairs);
    AWAIT((CHECK(open_descriptors() < before + UNANSWERED / 2),
           count_with_reason(pairs, REASON_RESOURCES) > 0));
    expect_each_on_tcp(pairs);
}

/* A connection's reason is "no-peer" while it calls, and "short" while it waits for its turn. */
CASE_WITH(pending_calls_are_bounded, SHUNT_ONLY,
          "SHUNT_MAX_MEETINGS=1 SHUNT_SHIFT_AFTER=0 SHUNT_MEET_TIMEOUT_MS=600000")
{
    struct pair pairs[UNANSWERED];

    make_unanswered(pairs, true);
    exchange_on_each(pairs);
    AWAIT(count_with_reason(pairs, REASON_NO_PEER) >= 16);
    nap_ms(QUIET_MS);
    EQUAL(count_with_reason(pairs, REASON_NO_PEER), 16);
    expect_each_on_tcp(pairs);
    /* This returns once the calls have ended. The leak check would count any that had not. */
    MUST(setgid(getgid()));
}

STEP(wait_every_way_without_descriptors)
{
    const int set = set_with(end->fd, EPOLLIN);

    use_up_descriptors(end, 0);
    EQUAL(next_events(set, end), EPOLLIN);
    get_unread(end);
    CHECK(is_quiet(set));
    EACH (waiter, waiters)
        if (waiter->name[0] != 'e')
            EQUAL(waiter->call(end->fd, POLLIN, 1, NULL), 0);
}

CASE(link_needs_no_more_descriptors, PROCESSES | LIMITS)
{
    const struct cast c = loaded_cast();

    tell(c.near, wait_every_way_without_descriptors, 0);
    begin(c.near, get, 10);
    await_asleep(c.near);
    tell(c.far, put, 10);
    finish(c.near);
    tell(c.far, get_unread, 0);
    tell(c.near, put, 10);
    tell(c.near, settle, 0);
    tell(c.far, settle, 0);
    leave(c.near);
    tell(c.far, get_eof, 0);
}

STEP(escape)
{
    set_option(end->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
}

CASE(hand_back_needs_no_more_descriptors, PROCESSES | LIMITS)
{
    const struct cast c = loaded_cast();

    tell(c.near, use_up_descriptors, 0);
    tell(c.far, use_up_descriptors, 0);
    tell(c.near, escape, 0);
    converse(c.near, c.far);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
}

#define FEW_DESCRIPTORS 200

/* Leaves the number of free descriptors in its argument. */
STEP(lower_the_limit)
{
    struct rlimit both;

    MUST(getrlimit(RLIMIT_NOFILE, &both));
    both.rlim_cur = FEW_DESCRIPTORS;
    MUST(setrlimit(RLIMIT_NOFILE, &both));
    this_actor()->argument = 0;
    for (int fd = 0; fd < FEW_DESCRIPTORS; fd++)
        this_actor()->argument += fcntl(fd, F_GETFD) < 0;
}

STEP(open_sockets_up_to_the_limit)
{
    int opened = 0;

    while (socket(AF_INET, SOCK_STREAM, 0) >= 0)
        opened++;
    EQUAL(errno, EMFILE);
    /* librdmacm has no call that closes the two descriptors of a device that it has opened. */
    CHECK(opened == (int)argument ||
          (options.carrier == CARRIER_RDMA && opened == (int)argument - 2));
}

CASE(program_gets_every_descriptor_of_its_limit, PROCESSES | LIMITS)
{
    const struct cast c = cold_cast();

    tell(c.near, lower_the_limit, 0);

    const size_t free_before_the_link = c.near->argument;

    warm_up_cast(c);
    load_cast(c);
    tell(c.near, settle, 0);
    tell(c.far, settle, 0);
    tell(c.near, open_sockets_up_to_the_limit, free_before_the_link);
    converse(c.near, c.far);
}

STEP(run_out_of_descriptors_for_a_moment)
{
    int opened[FEW_DESCRIPTORS];
    int count = 0;

    while ((opened[count] = socket(AF_INET, SOCK_STREAM, 0)) >= 0)
        count++;
    EQUAL(errno, EMFILE);
    expect_hand_back(end, REASON_RESOURCES);
    while (count > 0)
        MUST(close(opened[--count]));
}

CASE(shifts_again_once_there_are_descriptors, PROCESSES | LIMITS)
{
    const struct cast c = cold_cast();

    tell(c.near, lower_the_limit, 0);
    warm_up_cast(c);
    load_cast(c);
    tell(c.near, run_out_of_descriptors_for_a_moment, 0);
    shift_again(c);
    converse(c.near, c.far);
}

STEP(expect_no_zero_copy)
{
    EQUAL(record_of(end).received[PATH_ZCOPY], 0);
}

CASE(large_sends_are_copied_without_locked_memory, PROCESSES | RDMA_ONLY)
{
    drop_capabilities(NULL, 0);

    const struct cast c = warm_cast();

    tell(c.near, use_up_locked_memory, 0);
    for (int round = 0; round < 2; round++) {
        struct actor *reader = round ? c.near : c.far;

        begin(reader, get, 2 * MIB);
        tell(round ? c.far : c.near, put, 2 * MIB);
        finish(reader);
        tell(reader, expect_no_zero_copy, 0);
    }
}
