/* What the library costs a process that locks its memory, runs in real time or is stopped. */
#include "tests/conformance/conformance.h"

#include <dirent.h>
#include <sched.h>

static long locked_kib(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long kib = -1;

    CHECK(status != NULL);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "VmLck:", 6) == 0)
            kib = strtol(line + 6, NULL, 10);
    fclose(status);
    return kib;
}

/* On RDMA, libibverbs allocates on the library's threads, and glibc gives those an arena. */
CASE(a_shift_locks_little_after_mlockall, LIMITS | NATIVE)
{
    MUST(mlockall(MCL_FUTURE));

    const struct pair p = warm_pair();

    exchange(p);
    CHECK(locked_kib() < (options.carrier == CARRIER_RDMA ? 70 * 1024 : 1024));
}

static cpu_set_t cores_of(pid_t thread)
{
    cpu_set_t cores;

    MUST(sched_getaffinity(thread, sizeof cores, &cores));
    return cores;
}

/* SCHED_BATCH is inherited as SCHED_FIFO is, and needs no privilege. */
CASE(the_service_takes_neither_pinning_nor_policy, SHUNT_ONLY | LIMITS)
{
    const cpu_set_t before = cores_of(0);
    cpu_set_t one;
    int others = 0;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    MUST(sched_setaffinity(0, sizeof one, &one));
    MUST(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}));
    warm_pair();

    DIR *threads = opendir("/proc/self/task");

    CHECK(threads != NULL);
    for (const struct dirent *entry; (entry = readdir(threads));) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        cpu_set_t cores;

        if (thread > 0 && sched_getscheduler(thread) == SCHED_OTHER &&
            sched_getaffinity(thread, sizeof cores, &cores) == 0)
            others += CPU_EQUAL(&cores, &before);
    }
    closedir(threads);
    CHECK(others > 0);
}

STEP(wait_in_a_set_until_stopped)
{
    struct epoll_event event;

    FAILS(epoll_wait(set_with(end->fd, EPOLLIN), &event, 1, patience_ms()), EINTR);
}

STEP(read_under_a_timeout_until_stopped)
{
    set_timeout(end, SO_RCVTIMEO, patience_ms());
    FAILS(read_once(end, 1), EINTR);
}

STEP(poll_for_a_byte)
{
    await_event(end, POLLIN);
    get(end, 1);
}

static void stop_in(struct cast c, step_function *step)
{
    begin(c.near, step, 0);
    await_asleep(c.near);
    /* The service thread, by which the library learns of a stop, must be asleep too. */
    nap_ms(5 * QUIET_MS);
    stop_actor(c.near);
    continue_actor(c.near);
}

CASE(a_stop_interrupts_what_it_does_in_the_kernel, PROCESSES | SIGNALS)
{
    const struct cast c = warm_cast();

    stop_in(c, poll_for_a_byte);
    CHECK(!finishes_within(c.near, QUIET_MS));
    tell(c.far, put, 1);
    finish(c.near);
    stop_in(c, wait_in_a_set_until_stopped);
    finish(c.near);
    stop_in(c, read_under_a_timeout_until_stopped);
    finish(c.near);
    converse(c.near, c.far);
}
