#include "event/service.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/os/own_fd.h"
#include "base/sys.h"
#include "event/threads.h"
#include "event/timers.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

/* A program that opens one connection after another should not pay for a thread each time. */
#define LINGER (200 * MILLISECOND)

/* The kernel announces no thread's exit, so after the main thread's the service has to look. */
#define LONELINESS_CHECK (200 * MILLISECOND)

#define EVENTS_AT_ONCE 64

static struct service {
    struct lock lock;
    struct list ready;
    struct task *timers;
    size_t tasks;
    uint64_t idle_since;
    uint64_t sleeps_until; /* 0 while it is awake or has been rung */
    unsigned awaited;      /* threads in service_await_end() */
    bool running;
    bool kept;
    bool main_thread_exited;
    int epoll;
    int bell;
} service;

/* Held while tasks run. */
static struct lock turn;
static __thread unsigned pauses;

/* Inside `turn`, which a fork holds across the program's own fork handlers. */
static struct lock in_task;

static void (*_Atomic stop_notice)(void);

static void ring_if_asleep_past(uint64_t when)
{
    if (service.sleeps_until > when) {
        service.sleeps_until = 0;
        sys_eventfd_ring(service.bell);
    }
}

static void make_ready(struct task *task)
{
    if (task->enrolled && !task->ready.listed)
        list_append(&service.ready, &task->ready);
}

static void clear_timer(struct task *task)
{
    if (task->due != NEVER)
        service.timers = timers_remove(service.timers, task);
    task->due = NEVER;
}

static struct task *take_ready(void)
{
    lock_take(&service.lock);
    struct list_node *first = service.ready.first;
    if (first)
        list_remove(&service.ready, first);
    lock_release(&service.lock);
    return first ? CONTAINER_OF(first, struct task, ready) : NULL;
}

static int wait_ms(struct epoll_event events[EVENTS_AT_ONCE], int timeout)
{
    return (int)sys_call(SYS_epoll_pwait, service.epoll, events, EVENTS_AT_ONCE, timeout, NULL, 0);
}

static int wait_for_events(struct epoll_event events[EVENTS_AT_ONCE], uint64_t deadline)
{
    static bool coarse;

    if (deadline == NEVER)
        return wait_ms(events, -1);

    const struct timespec left = clock_left(deadline);
    if (!coarse) {
        const int count =
            (int)sys_call(SYS_epoll_pwait2, service.epoll, events, EVENTS_AT_ONCE, &left, NULL, 0);

        coarse = count < 0 && errno != EINTR;
        return count;
    }
    const uint64_t nanoseconds = (uint64_t)left.tv_sec * SECOND + (uint64_t)left.tv_nsec;
    return wait_ms(events, (int)min_size((nanoseconds + MILLISECOND - 1) / MILLISECOND, 1000000));
}

void service_after_stop(void (*notice)(void))
{
    stop_notice = notice;
}

/* With every signal blocked, only a stop interrupts the wait. */
static void announce_stop(void)
{
    service_pause();
    if (stop_notice)
        stop_notice();
    service_resume();
}

/* Returns how many tasks are ready. */
static size_t gather(uint64_t deadline)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    const int count = wait_for_events(events, deadline);

    if (count < 0 && errno == EINTR)
        announce_stop();

    const uint64_t now = clock_now();

    lock_take(&service.lock);
    service.sleeps_until = 0;
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr)
            make_ready(events[i].data.ptr);
        else
            sys_eventfd_clear(service.bell);
    }
    while (service.timers && service.timers->due <= now) {
        make_ready(service.timers);
        clear_timer(service.timers);
    }
    const size_t ready = service.ready.length;
    lock_release(&service.lock);
    return ready;
}

static void close_descriptors(void)
{
    own_fd_close(service.epoll);
    own_fd_close(service.bell);
}

static uint64_t next_deadline(void)
{
    uint64_t deadline = service.timers ? service.timers->due : NEVER;

    if (service.ready.length > 0)
        return 0;
    if (service.tasks == 0 && !service.kept)
        deadline = service.idle_since + LINGER;
    if (service.main_thread_exited)
        deadline = clock_earlier(deadline, clock_now() + LONELINESS_CHECK);
    return deadline;
}

/* False if the thread is to end. */
static bool plan_sleep(uint64_t *deadline, bool *watch_for_loneliness)
{
    lock_take(&turn);
    lock_take(&service.lock);
    const bool goes_on =
        service.tasks > 0 ||
        (!service.awaited && (service.kept || clock_now() < service.idle_since + LINGER));
    if (goes_on)
        *deadline = service.sleeps_until = next_deadline();
    else
        close_descriptors();
    service.running = goes_on;
    service.kept &= goes_on;
    *watch_for_loneliness = service.main_thread_exited;
    lock_release(&service.lock);
    lock_release(&turn);
    return goes_on;
}

static void *end_process(void *unused)
{
    (void)unused;
    exit(EXIT_SUCCESS);
}

/* exit() waits for the service thread to close the links, so it needs a thread of its own. */
static void end_process_if_alone(void)
{
    static bool ending;
    pthread_t thread;

    if (!ending && threads_are_alone())
        ending = pthread_create(&thread, NULL, end_process, NULL) == 0;
}

static void serve(void *unused)
{
    uint64_t deadline = 0;
    bool watch_for_loneliness = false;

    (void)unused;
    while (plan_sleep(&deadline, &watch_for_loneliness)) {
        size_t ready = gather(deadline);

        for (struct task *task; ready > 0 && (task = take_ready()); ready--) {
            service_pause();
            service_exclude();
            task->run(task);
            service_admit();
            service_resume();
        }
        if (watch_for_loneliness)
            end_process_if_alone();
    }
}

static bool start(void)
{
    struct epoll_event bell = {.events = EPOLLIN, .data.ptr = NULL};

    service.epoll = own_fd_adopt(sys_epoll_create1(EPOLL_CLOEXEC));
    service.bell = own_fd_adopt(sys_eventfd());
    service.sleeps_until = 0;
    service.running = service.epoll >= 0 && service.bell >= 0 &&
                      sys_epoll_ctl(service.epoll, EPOLL_CTL_ADD, service.bell, &bell) == 0 &&
                      threads_start(serve, NULL);
    if (!service.running)
        close_descriptors();
    return service.running;
}

bool service_enrol(struct task *task, void (*run)(struct task *task))
{
    lock_take(&service.lock);
    const bool running = service.running || start();
    if (running) {
        task->run = run;
        task->ready = (struct list_node){0};
        task->due = NEVER;
        task->enrolled = true;
        service.tasks++;
    }
    lock_release(&service.lock);
    return running;
}

void service_keep(void)
{
    lock_take(&service.lock);
    service.kept = service.running || start();
    lock_release(&service.lock);
}

void service_retire(struct task *task)
{
    lock_take(&service.lock);
    if (task->enrolled) {
        list_remove(&service.ready, &task->ready);
        clear_timer(task);
        task->enrolled = false;
        if (--service.tasks == 0)
            service.idle_since = clock_now();
    }
    lock_release(&service.lock);
}

void service_wake(struct task *task)
{
    lock_take(&service.lock);
    make_ready(task);
    if (task->enrolled)
        ring_if_asleep_past(0);
    lock_release(&service.lock);
}

void service_wake_at(struct task *task, uint64_t when)
{
    if (when >= atomic_load_explicit(&task->due, memory_order_relaxed))
        return;
    lock_take(&service.lock);
    if (task->enrolled && when < task->due) {
        clear_timer(task);
        task->due = when;
        service.timers = timers_add(service.timers, task);
        ring_if_asleep_past(when);
    }
    lock_release(&service.lock);
}

bool service_watch(struct task *task, int fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = task};

    return sys_epoll_ctl(service.epoll, EPOLL_CTL_ADD, fd, &event) == 0 ||
           (errno == EEXIST && sys_epoll_ctl(service.epoll, EPOLL_CTL_MOD, fd, &event) == 0);
}

void service_unwatch(int fd)
{
    sys_epoll_ctl(service.epoll, EPOLL_CTL_DEL, fd, NULL);
}

void service_pause(void)
{
    if (pauses++ == 0)
        lock_take(&turn);
}

void service_resume(void)
{
    if (--pauses == 0)
        lock_release(&turn);
}

void service_exclude(void)
{
    lock_take(&in_task);
}

void service_admit(void)
{
    lock_release(&in_task);
}

bool service_await_end(uint64_t deadline)
{
    lock_take(&service.lock);
    service.awaited++;
    if (service.running)
        ring_if_asleep_past(0);
    lock_release(&service.lock);

    const bool ended = threads_await_none(deadline);

    lock_take(&service.lock);
    service.awaited--;
    lock_release(&service.lock);
    return ended;
}

void service_outlive_nobody(void)
{
    lock_take(&service.lock);
    service.main_thread_exited = true;
    if (service.running)
        ring_if_asleep_past(0);
    lock_release(&service.lock);
}

void service_after_fork(void)
{
    if (service.running)
        close_descriptors();
    service = (struct service){0};
    turn = (struct lock){pauses > 0 ? LOCK_HELD : LOCK_FREE};
    in_task = (struct lock){0};
    threads_after_fork();
}
