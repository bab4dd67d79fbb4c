/* Many connections, one after another and all at once. */
#include "tests/conformance/conformance.h"

#define EAGER "SHUNT_SHIFT_AFTER=0"

struct footprint {
    long descriptors;
    long mappings;
    long resident_kib;
    long pinned_kib;
};

/* The number that follows `label` in the file; without a label, how many lines it has. */
static long read_figure(const char *path, const char *label)
{
    FILE *file = fopen(path, "r");
    char line[512];
    long figure = 0;

    if (!file)
        FAIL("cannot read %s", path);
    while (fgets(line, sizeof(line), file)) {
        if (!label)
            figure++;
        else if (strncmp(line, label, strlen(label)) == 0)
            figure = strtol(line + strlen(label), NULL, 10);
    }
    (void)fclose(file);
    return figure;
}

static bool descriptors_hold_still(void)
{
    const long before = open_descriptors();

    nap_ms(300);
    return open_descriptors() == before;
}

/* Links are taken down in the background. */
static struct footprint settled_footprint(void)
{
    AWAIT(descriptors_hold_still());
    return (struct footprint){
        open_descriptors(),
        read_figure("/proc/self/maps", NULL),
        read_figure("/proc/self/status", "VmRSS:"),
        read_figure("/proc/self/status", "VmPin:"),
    };
}

/* Helper threads come and go, and so do their stacks and descriptors. */
static bool is_flat(const struct footprint *before, const struct footprint *after)
{
    return after->descriptors <= before->descriptors + 4 &&
           after->mappings <= before->mappings + 8 &&
           after->resident_kib <= before->resident_kib + 1024 &&
           after->pinned_kib <= before->pinned_kib;
}

static void expect_flat(const struct footprint *before)
{
    struct footprint after = settled_footprint();

    trying(
        "descriptors %ld to %ld, mappings %ld to %ld, resident KiB %ld to %ld, pinned %ld to %ld",
        before->descriptors, after.descriptors, before->mappings, after.mappings,
        before->resident_kib, after.resident_kib, before->pinned_kib, after.pinned_kib);
    for (int tries = 0; !is_flat(before, &after); tries++) {
        CHECK(tries < 20);
        after = settled_footprint();
    }
}

/* The accepting end closes first, so that TIME_WAIT holds none of the connecting end's ports. */
static void one_life(struct pair p, int listener, const union endpoint *address, unsigned serial)
{
    const int set = MUST(epoll_create1(0));

    p.near->settled = p.far->settled = false;
    p.near->fd = new_socket(0);
    connect_to(p.near->fd, address);
    p.far->fd = MUST(accept(listener, NULL, NULL));
    MUST(control(set, EPOLL_CTL_ADD, p.near->fd, EPOLLIN));
    warm_up(p);
    put(p.far, 5000);
    EQUAL(next_events(set, p.near), EPOLLIN);
    settle(p.near);
    settle(p.far);
    if (serial % 4 == 1)
        shut(p.far, SHUT_WR);
    if (serial % 8 == 2)
        set_option(p.near->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    close_end(p.far);
    get_eof(p.near);
    close_end(p.near);
    MUST(close(set));
}

CASE_WITH(footprint_stays_flat, 0, EAGER)
{
    const unsigned count = count_or(100000);
    const struct pair p = new_pair();
    union endpoint address = options.address;
    const int listener = listen_at(&address);
    struct footprint before = {0};

    for (unsigned serial = 0; serial < count; serial++) {
        if (serial == min_size(count / 5, 1000))
            before = settled_footprint();
        trying("connection %u", serial);
        one_life(p, listener, &address, serial);
    }
    expect_flat(&before);
}

STEP(raise_descriptor_limit)
{
    struct rlimit both;

    MUST(getrlimit(RLIMIT_NOFILE, &both));
    both.rlim_cur = both.rlim_max;
    MUST(setrlimit(RLIMIT_NOFILE, &both));
}

/* A side's ends lie two apart, and these steps are given the last of them. */
static struct end *nth_before(struct end *last, size_t n)
{
    return last - 2 * n;
}

STEP(put_on_all)
{
    for (size_t i = 0; i < argument; i++)
        put(nth_before(end, i), 100);
}

STEP(get_from_all_by_epoll)
{
    const int set = MUST(epoll_create1(0));
    struct epoll_event events[64];

    for (size_t i = 0; i < argument; i++) {
        struct epoll_event event = {EPOLLIN, {.ptr = nth_before(end, i)}};

        MUST(epoll_ctl(set, EPOLL_CTL_ADD, nth_before(end, i)->fd, &event));
    }
    for (size_t left = argument * 100; left > 0;)
        for (int i = MUST(epoll_wait(set, events, COUNT_OF(events), -1)); i-- > 0;)
            left -= MUST(recv_once(events[i].data.ptr, 100, MSG_DONTWAIT));
    CHECK(is_quiet(set));
}

STEP(settle_each)
{
    for (size_t i = 0; i < argument; i++)
        settle(nth_before(end, i));
}

STEP(get_eof_from_all)
{
    for (size_t i = 0; i < argument; i++)
        get_eof(nth_before(end, i));
}

CASE_WITH(all_open_at_once, PROCESSES, EAGER)
{
    const unsigned count = count_or(5000);

    raise_descriptor_limit(NULL, 0);

    const struct cast c = warm_cast();

    for (unsigned serial = 1; serial < count; serial++) {
        trying("connection %u", serial);
        connect_cast(c);
        warm_up_cast(c);
    }
    begin(c.far, get_from_all_by_epoll, count);
    tell(c.near, put_on_all, count);
    finish(c.far);
    tell(c.far, put_on_all, count);
    tell(c.near, get_from_all_by_epoll, count);
    tell(c.near, put_on_all, count);
    tell(c.near, settle_each, count);
    tell(c.far, settle_each, count);
    leave(c.near);
    tell(c.far, get_eof_from_all, count);
}
