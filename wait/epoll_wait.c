#include "wait/epoll_wait.h"

#include "base/clock.h"
#include "base/real.h"
#include "stream/process.h"
#include "stream/sleep.h"
#include "stream/spin.h"
#include "wait/epoll_item.h"
#include "wait/epoll_scan.h"
#include "wait/outcome.h"

#include <limits.h>

#define TURNS_PER_KERNEL_LOOK 16
#define MOST_EVENTS ((int)(INT_MAX / sizeof(struct epoll_event)))

static int harvest(struct epoll_set *set, const struct epoll_call *call, enum scan scan)
{
    if (set->nested_count > 0)
        epoll_settle_nested(set);
    return epoll_harvest(set, call->fd, call->events, call->capacity,
                         set->watched ? SCAN_COOLING : scan);
}

static int spin_for_events(struct epoll_set *set, const struct epoll_call *call)
{
    struct spin spin;
    int count = 0;

    if (set->managed == 0 || !spin_begin(&spin))
        return 0;
    outcome_admit_signals(call->mask);
    while (count == 0 && !signals_caught_outside(call->mask) && spin_turn(&spin, call->deadline)) {
        if (spin_asks_kernel(&spin, TURNS_PER_KERNEL_LOOK))
            count = harvest(set, call, SCAN_SPINNING);
        else
            count = epoll_scan(set, call->events, call->capacity, SCAN_SPINNING);
    }
    spin_end(&spin);
    return count;
}

static void count_out(void *argument)
{
    struct epoll_set *set = argument;

    /* A signal handler may have forked, and the child has forgotten this call. */
    if (set->sleepers > 0)
        set->sleepers--;
}

/* Returns 0 or a negative errno. It does not sleep while an item is hot. */
static int sleep_on_set(struct epoll_set *set, const struct epoll_call *call)
{
    struct pollfd fds[2] = {[1] = {.fd = call->fd, .events = POLLIN}};
    const struct sleep sleep = {.fds = fds,
                                .count = COUNT_OF(fds),
                                .deadline = call->deadline,
                                .mask = outcome_lend_mask(call->mask),
                                .ends_at_stop = true,
                                .cancelled = count_out,
                                .argument = set};

    lock_take(&set->lock);
    const bool may_sleep = set->hot.length == 0;
    if (may_sleep) {
        set->sleepers++;
        epoll_set_update_bell(set);
    }
    lock_release(&set->lock);
    if (!may_sleep)
        return 0;

    const int result = sleep_on(&sleep);

    count_out(set);
    if (result == SLEEP_STOPPED)
        return -EINTR;
    return result < 0 && !signals_caught() ? result : 0;
}

static int wait_for_events(struct epoll_set *set, const struct epoll_call *call)
{
    if (set->inherited)
        epoll_adopt_inherited(set);

    int count = harvest(set, call, SCAN_AGEING);

    if (count != 0 || call->deadline == 0)
        return count;
    count = spin_for_events(set, call);
    while (count == 0) {
        count = epoll_scan(set, call->events, call->capacity, SCAN_COOLING);
        if (count == 0)
            count = sleep_on_set(set, call);
        if (count == 0)
            count = harvest(set, call, SCAN_AGEING);
        if (count == 0)
            count = outcome_of_signals(call->mask);
        if (call->deadline != NEVER && clock_now() >= call->deadline)
            break;
    }
    return count;
}

/* The kernel finds that there is no array only once it has an event for it. */
static int wait_for_fault(struct epoll_set *set, struct epoll_call call)
{
    struct epoll_event event;

    call.events = &event;
    call.capacity = 1;

    const int count = wait_for_events(set, &call);

    return count > 0 ? -EFAULT : count;
}

/* -ERESTART if the library must serve the call after all. */
static int wait_in_kernel(struct epoll_set *set, const struct epoll_call *call)
{
    /* Counted first: whoever makes an item managed from now on rings the bell. */
    set->sleepers++;

    const bool is_plain = set->managed == 0 && set->nested_count == 0 && !set->inherited;
    const int count = is_plain ? call->in_kernel(call) : -ERESTART;

    count_out(set);
    if (count <= 0)
        return count;

    const int kept = epoll_strip_tag(call->events, count);

    return kept > 0 ? kept : -ERESTART;
}

static int run_on(struct epoll_set *set, const struct epoll_call *call)
{
    const int result = set->managed == 0 ? wait_in_kernel(set, call) : -ERESTART;

    if (result != -ERESTART)
        return result;
    pthread_testcancel();

    const int saved_errno = stream_enter();
    const int count =
        pointer_is_null(call->events) ? wait_for_fault(set, *call) : wait_for_events(set, call);

    return outcome_leave(count, call->mask, saved_errno);
}

int epoll_run(const struct epoll_call *call)
{
    struct epoll_set *set = epoll_set_of(call->fd);

    if (!set || call->capacity <= 0 || call->capacity > MOST_EVENTS || pointer_is_stray(call->mask))
        return call->in_kernel(call);
    /* A loop may sleep past libc on the set's descriptor, and only collect its events here. */
    epoll_set_note_wait(set, call->deadline != 0);

    const int count = run_on(set, call);

    if (UNLIKELY(!set->seen.wait))
        set->vain_looks = count == 0 ? set->vain_looks + 1 : 0;
    return count;
}
