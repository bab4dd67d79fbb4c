#include "link/threads.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/pool.h"
#include "base/sys.h"
#include "link/service.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#define THREAD_COUNT_FIELD 18 /* of /proc/self/stat, counted from the one after the name */

struct errand {
    void (*work)(void *argument);
    void *argument;
};

static struct pool errands = POOL_OF(struct errand);
static _Atomic uint32_t running;
static __thread bool is_ours;

/* The threads that ended last. Each stays in the process for a moment after its last step. */
static _Atomic pid_t departed[16];
static _Atomic unsigned departures;

static void count_out(void)
{
    running--;
    futex_wake(&running, INT_MAX);
}

static void *run_errand(void *argument)
{
    const struct errand errand = *(struct errand *)argument;

    is_ours = true;
    pool_give(&errands, argument);
    sys_call(SYS_prctl, PR_SET_NAME, "shunt");
    errand.work(errand.argument);
    departed[departures++ % COUNT_OF(departed)] = sys_gettid();
    count_out();
    return NULL;
}

static bool start_thread(struct errand *errand)
{
    sigset_t all;
    sigset_t old_mask;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old_mask);
    const bool started = pthread_create(&thread, NULL, run_errand, errand) == 0;
    pthread_sigmask(SIG_SETMASK, &old_mask, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

bool service_offload(void (*work)(void *argument), void *argument)
{
    struct errand *errand = pool_take(&errands);

    if (!errand)
        return false;
    *errand = (struct errand){work, argument};
    running++;
    if (start_thread(errand))
        return true;
    count_out();
    pool_give(&errands, errand);
    return false;
}

OFTEN bool service_is_this_thread(void)
{
    return is_ours;
}

bool threads_await_none(uint64_t deadline)
{
    for (uint32_t count; (count = running) > 0;) {
        if (clock_now() >= deadline)
            return false;
        futex_wait(&running, count, deadline);
    }
    for (size_t i = 0; i < COUNT_OF(departed); i++) {
        const pid_t thread = atomic_exchange(&departed[i], 0);

        while (thread != 0 && sys_tgkill(sys_getpid(), thread, 0) == 0 && clock_now() < deadline)
            sys_sched_yield();
    }
    return true;
}

bool threads_are_alone(void)
{
    char text[1024] = {0};
    const int fd = sys_open("/proc/self/stat", O_RDONLY, 0);

    if (fd < 0)
        return false;
    sys_read(fd, text, sizeof text - 1);
    sys_close(fd);

    const char *field = strrchr(text, ')');
    if (!field || field[2] != 'Z')
        return false;
    for (int i = 0; i < THREAD_COUNT_FIELD && field; i++)
        field = strchr(field + 1, ' ');
    /* The exited main thread is still counted. */
    return field && strtoul(field, NULL, 10) == running + 1;
}

void threads_after_fork(void)
{
    running = 0;
    for (size_t i = 0; i < COUNT_OF(departed); i++)
        departed[i] = 0;
    pool_after_fork(&errands);
}
