/* The service thread and its timers. */
#include "base/clock.h"
#include "base/os/own_fd.h"
#include "event/service.h"
#include "event/threads.h"
#include "event/timers.h"
#include "tests/unit/unit.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define TASKS 50

static uint64_t earliest(const struct task tasks[TASKS])
{
    uint64_t due = NEVER;

    for (size_t i = 0; i < TASKS; i++)
        if (tasks[i].enrolled)
            due = clock_earlier(due, tasks[i].due);
    return due;
}

static void earliest_timer_is_always_first(void)
{
    static struct task tasks[TASKS];
    struct task *root = NULL;
    unsigned seed = 1;

    for (int step = 0; step < 20000; step++) {
        struct task *task = root && step % 3 == 0 ? root : &tasks[rand_r(&seed) % TASKS];

        if (!task->enrolled)
            task->due = (uint64_t)rand_r(&seed) % 100;
        root = task->enrolled ? timers_remove(root, task) : timers_add(root, task);
        task->enrolled = !task->enrolled;
        CU_ASSERT_EQUAL_FATAL(root ? root->due : NEVER, earliest(tasks));
    }
}

static sem_t ran;
static _Atomic int last_watched = -1;

static void run_once(struct task *task)
{
    if (last_watched >= 0)
        service_unwatch(last_watched);
    service_retire(task);
    if (threads_is_own())
        sem_post(&ran);
}

static void expect_run_and_end(void)
{
    CU_ASSERT_EQUAL(sem_wait(&ran), 0);
    CU_ASSERT(service_await_end(NEVER));
    CU_ASSERT_EQUAL(own_fd_next(0), -1);
}

static void earlier_time_replaces_a_later_one(void)
{
    static struct task task;
    const uint64_t due = clock_now() + 2 * MILLISECOND;

    sem_init(&ran, 0, 0);
    CU_ASSERT_FATAL(service_enrol(&task, run_once));
    service_wake_at(&task, due + 1000 * SECOND);
    service_wake_at(&task, due);
    service_wake_at(&task, due + 2000 * SECOND);
    expect_run_and_end();
    CU_ASSERT(clock_now() >= due);
}

static void descriptor_runs_its_task(void)
{
    static struct task task;

    sem_init(&ran, 0, 0);
    last_watched = eventfd(0, 0);
    CU_ASSERT_FATAL(service_enrol(&task, run_once));
    CU_ASSERT(service_watch(&task, last_watched, EPOLLIN));
    CU_ASSERT_FALSE(service_await_end(0));
    CU_ASSERT_EQUAL(eventfd_write(last_watched, 1), 0);
    expect_run_and_end();
    close(last_watched);
}

static _Atomic bool is_finished;

static void exit_once_alone(void *unused)
{
    (void)unused;
    while (!threads_are_alone())
        continue;
    _exit(!is_finished);
}

static void say_so(void *unused)
{
    (void)unused;
    sem_post(&ran);
}

static void *start_threads(void *unused)
{
    for (int i = 0; i < 2000; i++)
        if (!threads_start(say_so, NULL) || sem_wait(&ran) != 0)
            _exit(2);
    is_finished = true;
    return unused;
}

/* The process would end under the program's last thread. */
static void a_starting_thread_is_not_taken_for_the_programs(void)
{
    const pid_t child = fork();
    pthread_t thread;
    int status = -1;

    if (child == 0) {
        threads_after_fork();
        sem_init(&ran, 0, 0);
        if (pthread_create(&thread, NULL, start_threads, NULL) != 0 ||
            !threads_start(exit_once_alone, NULL))
            _exit(2);
        pthread_exit(NULL);
    }
    CU_ASSERT_EQUAL(waitpid(child, &status, 0), child);
    CU_ASSERT_EQUAL(status, 0);
}

UNIT_MAIN(TEST(earliest_timer_is_always_first), TEST(earlier_time_replaces_a_later_one),
          TEST(descriptor_runs_its_task), TEST(a_starting_thread_is_not_taken_for_the_programs))
