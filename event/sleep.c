#include "event/sleep.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/os/own_fd.h"
#include "base/os/signals.h"
#include "base/pool.h"
#include "base/real.h"
#include "base/sys.h"

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/resource.h>

#define NAP (5 * MILLISECOND)
#define FAR_OFF (UINT64_C(1) << 62)

struct bell {
    struct list_node node;
    int fd;
    _Atomic bool rung;
};

/* No answer of poll()'s. */
#define UNTOUCHED ((short)-1)

struct light_sleep {
    struct list_node node;
    const struct sleep *sleep;
    long switches; /* the thread's, before a sleep on a futex */
    _Atomic bool was_stopped;
};

static struct stoppable {
    struct lock lock;
    struct list sleeps;
} stoppable;

static struct pool pool = POOL_OF(struct bell);

static struct bells {
    struct lock lock;
    struct list idle;
    struct list taken;
    size_t retainers;
} bells;

static struct bell *make_bell(void)
{
    struct bell *bell = pool_take(&pool);

    if (!bell)
        return NULL;
    *bell = (struct bell){.fd = own_fd_adopt(sys_eventfd())};
    if (bell->fd >= 0)
        return bell;
    pool_give(&pool, bell);
    return NULL;
}

static void close_all(struct list *list)
{
    LIST_EACH (node, list) {
        struct bell *bell = CONTAINER_OF(node, struct bell, node);

        list_remove(list, node);
        own_fd_close(bell->fd);
        pool_give(&pool, bell);
    }
}

struct bell *sleep_take_bell(void)
{
    lock_take(&bells.lock);
    struct list_node *idle = bells.idle.last;
    if (idle)
        list_remove(&bells.idle, idle);

    struct bell *bell = idle ? CONTAINER_OF(idle, struct bell, node) : make_bell();
    if (bell)
        list_append(&bells.taken, &bell->node);
    lock_release(&bells.lock);
    return bell;
}

void sleep_give_bell(struct bell *bell)
{
    if (!bell)
        return;
    if (atomic_exchange(&bell->rung, false))
        sys_eventfd_clear(bell->fd);
    lock_take(&bells.lock);
    list_remove(&bells.taken, &bell->node);
    list_append(&bells.idle, &bell->node);
    if (bells.retainers == 0)
        close_all(&bells.idle);
    lock_release(&bells.lock);
}

void sleep_retain_bells(void)
{
    lock_take(&bells.lock);
    bells.retainers++;
    lock_release(&bells.lock);
}

void sleep_release_bells(void)
{
    lock_take(&bells.lock);
    if (--bells.retainers == 0)
        close_all(&bells.idle);
    lock_release(&bells.lock);
}

void sleep_ring(struct bell *bell)
{
    if (bell && !atomic_exchange(&bell->rung, true))
        sys_eventfd_ring(bell->fd);
}

int sleep_bell_fd(const struct bell *bell)
{
    return bell->fd;
}

void sleep_rearm_bell(struct bell *bell)
{
    bell->rung = false;
}

/*
 * With a time-out the kernel does not restart it after a handler, whatever another process does to
 * the word. Cancellation works as it does in libc's own calls.
 */
static int await_pulse(const struct sleep *sleep)
{
    const uint64_t deadline = clock_earlier(sleep->deadline, FAR_OFF);
    const struct timespec until = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)};
    int type;

    /* NOLINTNEXTLINE(cert-pos47-c): around one system call */
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    sys_call(SYS_futex, sleep->pulse, FUTEX_WAIT_BITSET, sleep->pulse_value, &until, NULL,
             FUTEX_BITSET_MATCH_ANY);
    pthread_setcanceltype(type, NULL);
    return 0;
}

static int poll_until(const struct sleep *sleep)
{
    if (sleep->pulse)
        return await_pulse(sleep);

    const bool naps = sleep->wants_bell && !sleep->bell;
    const uint64_t deadline =
        naps ? clock_earlier(sleep->deadline, clock_now() + NAP) : sleep->deadline;
    struct timespec left;

    if (deadline != NEVER)
        left = clock_left(deadline);

    const int count =
        libc.ppoll(sleep->fds, sleep->count, deadline == NEVER ? NULL : &left, sleep->mask);

    return count < 0 ? -errno : count;
}

static long voluntary_switches(void)
{
    struct rusage usage = {0};

    sys_call(SYS_getrusage, RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* A futex shows no trace of a stop, and this sleep may have begun only after it. */
static bool has_been_stopped(const struct light_sleep *light)
{
    return light->was_stopped &&
           (!light->sleep->pulse || voluntary_switches() - light->switches > 1);
}

static void enlist(struct light_sleep *light)
{
    if (!light->sleep->ends_at_stop)
        return;
    if (!light->sleep->pulse)
        light->sleep->fds[0].revents = UNTOUCHED;
    lock_take(&stoppable.lock);
    list_append(&stoppable.sleeps, &light->node);
    lock_release(&stoppable.lock);
    if (light->sleep->pulse)
        light->switches = voluntary_switches();
}

static void end_light_sleep(struct light_sleep *light)
{
    signal_state.tripwire = NULL;
    signal_state.pulse = NULL;
    if (!light->sleep->ends_at_stop)
        return;
    lock_take(&stoppable.lock);
    list_remove(&stoppable.sleeps, &light->node);
    lock_release(&stoppable.lock);
}

static void unwind(void *argument)
{
    struct light_sleep *light = argument;

    end_light_sleep(light);
    light->sleep->cancelled(light->sleep->argument);
    signals_resume();
}

/* A signal caught just before the system call makes it return at once, through the tripwire. */
static int sleep_lightly(const struct sleep *sleep)
{
    struct light_sleep light = {.sleep = sleep};
    volatile int result = -EINTR;

    enlist(&light);
    signal_state.tripwire = sleep->pulse ? NULL : &sleep->fds[0].fd;
    signal_state.pulse = sleep->pulse;
    if (!signals_caught_outside(sleep->mask)) {
        pthread_cleanup_push(unwind, &light);
        result = poll_until(sleep);
        pthread_cleanup_pop(false);
    }

    /* Before any lock, for which the thread might sleep once more. */
    const bool was_stopped = has_been_stopped(&light);

    end_light_sleep(&light);
    return was_stopped ? SLEEP_STOPPED : result;
}

/* The kernel restarts both after a stop. ppoll() has written its answers once by then. */
bool sleep_after_stop(void)
{
    bool any = false;

    lock_take(&stoppable.lock);
    LIST_EACH (node, &stoppable.sleeps) {
        struct light_sleep *light = CONTAINER_OF(node, struct light_sleep, node);

        light->was_stopped = light->sleep->pulse || light->sleep->fds[0].revents != UNTOUCHED;
        any |= light->was_stopped;
    }
    lock_release(&stoppable.lock);
    return any;
}

int sleep_on(const struct sleep *sleep)
{
    int cancel_state;

    if (!sleep->pulse)
        sleep->fds[0] = (struct pollfd){.fd = sleep->bell ? sleep->bell->fd : -1, .events = POLLIN};
    if (sleep->cancelled)
        return sleep_lightly(sleep);

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    const int result = poll_until(sleep);
    pthread_setcancelstate(cancel_state, NULL);
    return result;
}

void sleep_after_fork(void)
{
    pool_after_fork(&pool);
    if (bells.lock.state == LOCK_FREE) {
        close_all(&bells.idle);
        close_all(&bells.taken);
    }
    bells = (struct bells){0};
    stoppable = (struct stoppable){0};
}
