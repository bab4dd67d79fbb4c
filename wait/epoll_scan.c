#include "wait/epoll_scan.h"

#include "base/sys.h"
#include "stream/readiness.h"
#include "wait/epoll_item.h"

#include <errno.h>

#define BATCH 64

/* By then looking at it has cost as much as a ring of its doorbell would. */
#define WAITS_BEFORE_COOLING 128

/* A look costs many times more once the hot items outgrow the processor's caches. */
#define ITEMS_IN_CACHE 512
#define DEAREST_LOOK 16

#define DEEPEST_NESTING 5

struct candidate {
    struct epoll_item *item;
    struct conn *conn;
    unsigned cost;
};

static uint64_t edges_of(const struct epoll_item *item)
{
    const struct conn *conn = item->conn;

    return conn->edges + (item->event.events & POLL_WRITABLE ? conn->out_edges : 0);
}

static uint64_t arrived_of(const struct epoll_item *item)
{
    const struct link *link = item->conn->link;

    return link && (item->event.events & POLL_READABLE) ? link->arrived : item->seen_arrived;
}

static unsigned due_events(const struct epoll_item *item)
{
    if (item->disabled || item->conn->phase != PHASE_ENGAGED)
        return 0;

    const unsigned events = conn_events(item->conn, (uint16_t)item->event.events);
    const bool has_edge = item->is_fresh || item->seen_edges != edges_of(item) ||
                          item->seen_arrived != arrived_of(item);

    return has_edge || !(item->event.events & EPOLLET) ? events : 0;
}

static void report(struct epoll_item *item, unsigned events, struct epoll_event *into)
{
    *into = (struct epoll_event){.events = events, .data = item->event.data};
    item->is_fresh = false;
    item->seen_edges = edges_of(item);
    item->seen_arrived = arrived_of(item);
    item->disabled = item->event.events & EPOLLONESHOT;
    item->idle_waits = 0;
}

/* Returns the events that turned up after arming, in which case it stays hot. */
static unsigned cool(struct epoll_item *item)
{
    if (!item->disabled)
        conn_arm(item->conn, (uint16_t)item->event.events);

    const unsigned events = due_events(item);

    if (events == 0) {
        lock_take(&item->set->lock);
        if (!item->rang)
            list_remove(&item->set->hot, &item->heat);
        lock_release(&item->set->lock);
        item->idle_waits = 0;
    }
    return events;
}

static unsigned cost_of_a_look(const struct epoll_set *set)
{
    return (unsigned)min_size(1 + set->hot.length / ITEMS_IN_CACHE, DEAREST_LOOK);
}

static unsigned examine(struct epoll_item *item, enum scan scan, unsigned cost)
{
    if (item->rang && atomic_exchange(&item->rang, false))
        conn_drain(item->conn);
    /* An outer set may be edge-triggered, and a bell that stays rung gives it no edge. */
    if (item->set->watched && !item->disabled)
        conn_arm(item->conn, (uint16_t)item->event.events);

    const unsigned events = due_events(item);

    if (scan != SCAN_SPINNING && !(events & POLLOUT))
        conn_flush(item->conn);
    if (events != 0 || scan == SCAN_SPINNING)
        return events;
    item->idle_waits += cost;
    return scan == SCAN_COOLING || item->idle_waits > WAITS_BEFORE_COOLING ? cool(item) : 0;
}

/* Moves items to the back as it takes them, so that a short array starves none. */
static size_t take_batch(struct epoll_set *set, struct candidate batch[BATCH], size_t most)
{
    size_t count = 0;

    lock_take(&set->lock);

    const unsigned cost = cost_of_a_look(set);

    while (count < most && set->hot.first) {
        struct epoll_item *item = CONTAINER_OF(set->hot.first, struct epoll_item, heat);

        if (item->last_scan == set->scans)
            break;
        item->last_scan = set->scans;
        list_remove(&set->hot, &item->heat);
        list_append(&set->hot, &item->heat);
        batch[count++] = (struct candidate){item, item->conn, cost};
    }
    lock_release(&set->lock);
    return count;
}

/* With NULL for `events`, only cools the items that have none. */
int epoll_scan(struct epoll_set *set, struct epoll_event *events, int capacity, enum scan scan)
{
    struct candidate batch[BATCH];
    size_t wanted;
    size_t taken;
    int count = 0;

    lock_take(&set->scan_lock);
    set->scans += set->scans == UINT32_MAX ? 2 : 1;
    do {
        wanted = min_size(BATCH, (size_t)(capacity - count));
        taken = take_batch(set, batch, wanted);
        for (size_t i = 0; i < taken; i++) {
            struct epoll_item *item = batch[i].item;

            conn_lock(batch[i].conn);
            const bool is_current =
                item->conn == batch[i].conn && item->set == set && item->managed;
            const unsigned due = is_current ? examine(item, scan, batch[i].cost) : 0;
            if (due && events)
                report(item, due, &events[count++]);
            conn_unlock(batch[i].conn);
        }
    } while (taken == wanted && count < capacity);
    lock_release(&set->scan_lock);
    return count;
}

static void hear_doorbells(struct epoll_set *set)
{
    struct epoll_event rings[BATCH];
    int count;

    lock_take(&set->lock);
    /* They are level-triggered, so the kernel starts over once it has shown them all. */
    for (bool is_new = set->managed > 0; is_new; is_new &= count == BATCH) {
        count = sys_epoll_now(set->inner, rings, BATCH);
        for (int i = 0; i < count; i++) {
            struct epoll_item *item = rings[i].data.ptr;

            if (!item)
                continue;
            is_new &= !atomic_exchange(&item->rang, true);
            if (!item->heat.listed)
                list_append(&set->hot, &item->heat);
        }
    }
    lock_release(&set->lock);
}

int epoll_strip_tag(struct epoll_event *events, int count)
{
    int kept = 0;

    for (int i = 0; i < count; i++)
        if (events[i].data.u64 != EPOLL_TAG)
            events[kept++] = events[i];
    return kept;
}

static int ask_kernel(struct epoll_set *set, int fd, struct epoll_event *events, int capacity)
{
    const int count = capacity > 0 ? sys_epoll_now(fd, events, capacity) : 0;

    if (count < 0)
        return -errno;

    const int kept = epoll_strip_tag(events, count);

    if (kept == count)
        return kept;
    hear_doorbells(set);
    /* The tag may have taken the only place. */
    return capacity == 1 ? epoll_strip_tag(events, sys_epoll_now(fd, events, 1)) : kept;
}

/* An item that moved to or from the kernel meanwhile may have been reported by both. */
static int merge_twins(struct epoll_event *events, int first_part, int count)
{
    int kept = first_part;

    for (int i = first_part; i < count; i++) {
        int twin = 0;

        while (twin < first_part && events[twin].data.u64 != events[i].data.u64)
            twin++;
        if (twin < first_part)
            events[twin].events |= events[i].events;
        else
            events[kept++] = events[i];
    }
    return kept;
}

static void update_bell(struct epoll_set *set)
{
    lock_take(&set->lock);
    epoll_set_update_bell(set);
    lock_release(&set->lock);
}

int epoll_harvest(struct epoll_set *set, int fd, struct epoll_event *events, int capacity,
                  enum scan scan)
{
    const unsigned transitions = set->transitions;
    const bool links_first = set->links_first;
    int first;
    int second;

    if (links_first) {
        hear_doorbells(set);
        first = epoll_scan(set, events, capacity, scan);
        second = ask_kernel(set, fd, events + first, capacity - first);
    } else {
        first = ask_kernel(set, fd, events, capacity);
        second = first >= 0 ? epoll_scan(set, events + first, capacity - first, scan) : 0;
    }
    if (first < 0 || second < 0)
        return first != 0 ? first : second;
    /* Whichever kind had to make do with the rest of a full array goes first next time. */
    if (first + second == capacity || links_first)
        set->links_first = !links_first;
    if (set->watched || set->sleepers > 0 || set->rung)
        update_bell(set);
    return transitions == set->transitions ? first + second
                                           : merge_twins(events, first, first + second);
}

/* NOLINTNEXTLINE(misc-no-recursion): DEEPEST_NESTING bounds it */
static void settle(struct epoll_set *set, int depth, bool with_own_items)
{
    for (size_t i = 0; depth < DEEPEST_NESTING && i < set->nested_count; i++)
        settle(set->nested[i], depth + 1, true);
    if (!with_own_items)
        return;
    epoll_set_note_wait(set, true);
    set->watched = true;
    if (set->inherited)
        epoll_adopt_inherited(set);
    if (set->managed == 0)
        return;
    hear_doorbells(set);
    epoll_scan(set, NULL, BATCH, SCAN_COOLING);
    update_bell(set);
}

void epoll_settle(struct epoll_set *set)
{
    settle(set, 0, true);
}

void epoll_settle_nested(struct epoll_set *set)
{
    settle(set, 0, false);
}
