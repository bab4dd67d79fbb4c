#include "wait/query.h"

#include "base/clock.h"
#include "base/scratch.h"
#include "base/sys.h"
#include "stream/activity.h"
#include "stream/close.h"
#include "stream/engine.h"
#include "stream/hidden.h"
#include "stream/process.h"
#include "stream/readiness.h"
#include "stream/sleep.h"
#include "stream/spin.h"
#include "stream/table.h"
#include "wait/epoll_scan.h"
#include "wait/outcome.h"

#include <pthread.h>

#define FEW 8
#define TURNS_PER_KERNEL_LOOK 32

struct slot {
    struct conn *conn; /* whose `calls` counts this wait */
    struct epoll_set *set;
    struct sleeper sleeper;
    bool is_raw;  /* counted among the connection's `raw_readers` */
    bool on_link; /* the library answers, and not the kernel */
    bool muted;
};

struct run {
    const struct query *query;
    struct slot *slots;
    struct pollfd *entries; /* the questions, and the answers so far */
    struct pollfd *kernel;  /* what the kernel is asked: `entries` from index 1 on */
    struct bell *bell;
    size_t followed; /* connections that are engaged, or about to be */
    size_t on_link;
    size_t sets;
    void *memory;
};

static size_t memory_size(size_t count)
{
    return count * sizeof(struct slot) + (2 * count + 1) * sizeof(struct pollfd);
}

bool query_concerns(int fd)
{
    const struct conn *conn = fd_map_get(&table, fd);

    epoll_thread_waits_in_libc |= conn != NULL;
    return conn ? !conn_is_settled(conn) : epoll_set_of(fd) != NULL;
}

static void attach(struct run *run, struct slot *slot, const struct pollfd *entry)
{
    const int fd = entry->fd;
    struct conn *conn = table_use(fd, REASON_FORK);

    *slot = (struct slot){.set = conn ? NULL : epoll_set_of(fd)};
    run->sets += slot->set != NULL;
    if (!conn)
        return;
    if (!conn_is_settled(conn)) {
        slot->conn = conn;
        slot->is_raw = conn->phase != PHASE_ENGAGED && !(conn->eager && conn->served);
        conn->calls++;
        conn->raw_readers += slot->is_raw;
        run->followed += !slot->is_raw;
        hidden_note_wait(conn, (unsigned short)entry->events);
    }
    conn_unlock(conn);
}

static void detach_all(void *argument)
{
    struct run *run = argument;

    for (size_t i = 0; i < run->query->count; i++) {
        struct slot *slot = &run->slots[i];

        /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Branch): `count` never changes */
        if (!slot->conn)
            continue;
        conn_lock(slot->conn);
        sleep_unwatch(slot->conn, &slot->sleeper);
        if (slot->is_raw) {
            slot->conn->raw_readers--;
            conn_advance(slot->conn);
        }
        conn_end_call(slot->conn);
        conn_unlock(slot->conn);
    }
    sleep_give_bell(run->bell);
    if (run->memory)
        scratch_give(run->memory, memory_size(run->query->count));
}

static bool ends_wait(const struct run *run, const struct pollfd *entry)
{
    unsigned wanted = POLLNVAL | (entry->events & POLLPRI);

    if (!run->query->is_select)
        return entry->revents != 0;
    wanted |= entry->events & POLLIN ? SELECT_READABLE : 0;
    wanted |= entry->events & POLLOUT ? SELECT_WRITABLE : 0;
    return (unsigned short)entry->revents & wanted;
}

enum look {
    LOOK_ONLY,
    LOOK_AND_FLUSH,
    LOOK_AND_ARM,
    LOOK_AFTER_SLEEP,
};

static void look_at_link(struct run *run, size_t index, enum look look)
{
    struct slot *slot = &run->slots[index];
    struct pollfd *entry = &run->entries[index];
    struct pollfd *kernel = &run->kernel[index + 1];
    struct conn *conn = slot->conn;
    const unsigned interest = (unsigned short)entry->events;

    if (look == LOOK_AFTER_SLEEP) {
        sleep_unwatch(conn, &slot->sleeper);
        if (slot->on_link && kernel->revents)
            conn_drain(conn);
    }
    slot->on_link = conn->phase == PHASE_ENGAGED && fd_map_get(&table, entry->fd) == conn;
    if (slot->on_link && run->query->deadline == 0)
        activity_note_empty_look(conn);
    if (slot->on_link && look == LOOK_AND_ARM)
        conn_arm(conn, interest);
    if (slot->on_link)
        entry->revents = (short)conn_events(conn, interest);
    if (slot->on_link && look == LOOK_AND_FLUSH && !(entry->revents & POLLOUT))
        conn_flush(conn);
    if (look == LOOK_AND_ARM)
        sleep_watch(conn, &slot->sleeper, run->bell);
    if (slot->on_link)
        *kernel = (struct pollfd){look == LOOK_AND_ARM ? conn_doorbell(conn) : -1, POLLIN, 0};
    else if (kernel->fd != entry->fd && !slot->muted)
        *kernel = (struct pollfd){entry->fd, entry->events, entry->revents = 0};
}

static bool look_at_links(struct run *run, enum look look)
{
    bool ready = false;

    run->on_link = 0;
    for (size_t i = 0; run->followed > 0 && i < run->query->count; i++) {
        struct slot *slot = &run->slots[i];

        if (!slot->conn || slot->is_raw)
            continue;
        conn_lock(slot->conn);
        look_at_link(run, i, look);
        conn_unlock(slot->conn);
        run->on_link += slot->on_link;
        ready |= slot->on_link && ends_wait(run, &run->entries[i]);
    }
    return ready;
}

static bool take_kernel_answers(struct run *run)
{
    bool ready = false;

    for (size_t i = 0; i < run->query->count; i++) {
        struct pollfd *entry = &run->entries[i];

        if (run->slots[i].on_link)
            continue;
        entry->revents = run->kernel[i + 1].revents;
        ready |= ends_wait(run, entry);
        if (entry->revents && !ends_wait(run, entry)) {
            run->slots[i].muted = true;
            run->kernel[i + 1].fd = -1;
        }
    }
    return ready;
}

static void settle_sets(const struct run *run)
{
    for (size_t i = 0; run->sets > 0 && i < run->query->count; i++)
        if (run->slots[i].set)
            epoll_settle(run->slots[i].set);
}

static bool look_at_kernel(struct run *run, const sigset_t *mask)
{
    if (run->on_link == run->query->count && !mask)
        return false;
    settle_sets(run);
    sys_poll_now(run->kernel + 1, run->query->count, outcome_lend_mask(mask));
    return take_kernel_answers(run);
}

static bool spin_for_answer(struct run *run)
{
    const struct query *query = run->query;
    struct spin spin;
    bool ready = false;

    if (run->on_link == 0 || !spin_begin(&spin))
        return false;
    if (look_at_kernel(run, query->mask))
        return true;
    while (!ready && !signals_caught_outside(query->mask) && spin_turn(&spin, query->deadline)) {
        ready = look_at_links(run, LOOK_ONLY);
        if (!ready && spin_asks_kernel(&spin, TURNS_PER_KERNEL_LOOK))
            ready = look_at_kernel(run, query->mask);
    }
    spin_end(&spin);
    return ready;
}

/* Returns 1 if there is an answer, 0 if not, or a negative errno. */
static int sleep_for_answer(struct run *run)
{
    const struct query *query = run->query;
    struct sleep sleep = {.fds = run->kernel,
                          .count = query->count + 1,
                          .mask = outcome_lend_mask(query->mask),
                          .wants_bell = run->followed > 0,
                          .cancelled = detach_all,
                          .argument = run};

    sleep.bell = run->bell = sleep.wants_bell ? sleep_take_bell() : NULL;
    settle_sets(run);
    sleep.deadline = look_at_links(run, LOOK_AND_ARM) ? 0 : query->deadline;

    const int result = sleep_on(&sleep);
    bool ready = look_at_links(run, LOOK_AFTER_SLEEP);

    sleep_give_bell(run->bell);
    run->bell = NULL;
    /* A set's descriptor is also readable for a doorbell that turns out to mean nothing. */
    if (result > 0)
        ready |= run->sets > 0 ? look_at_kernel(run, NULL) : take_kernel_answers(run);
    if (ready || signals_caught())
        return ready;
    return result < 0 ? result : 0;
}

static int wait_for_answer(struct run *run)
{
    const struct query *query = run->query;

    if (look_at_links(run, LOOK_AND_FLUSH)) {
        look_at_kernel(run, NULL);
        return 1;
    }
    if (query->deadline == 0)
        return look_at_kernel(run, query->mask) ? 1 : outcome_of_signals(query->mask);
    if (spin_for_answer(run))
        return 1;

    int result;
    do {
        result = sleep_for_answer(run);
        if (result == 0)
            result = outcome_of_signals(query->mask);
    } while (result == 0 && (query->deadline == NEVER || clock_now() < query->deadline));
    return result;
}

static int run_in(struct run *run, void *memory)
{
    const struct query *query = run->query;

    run->slots = memory;
    run->entries = (struct pollfd *)(run->slots + query->count);
    run->kernel = run->entries + query->count;
    query->ask(query, run->entries);
    for (size_t i = 0; i < query->count; i++) {
        run->kernel[i + 1] = run->entries[i];
        attach(run, &run->slots[i], &run->entries[i]);
    }

    int result = wait_for_answer(run);

    if (result >= 0)
        result = query->answer(query, run->entries);
    detach_all(run);
    return result;
}

int query_run(const struct query *query)
{
    struct {
        struct slot slots[FEW];
        struct pollfd fds[2 * FEW + 1];
    } few;
    struct run run = {.query = query};

    pthread_testcancel();

    const int saved_errno = stream_enter();

    if (query->count > FEW)
        run.memory = scratch_take(memory_size(query->count));

    void *memory = query->count > FEW ? run.memory : &few;

    return outcome_leave(memory ? run_in(&run, memory) : -ENOMEM, query->mask, saved_errno);
}
