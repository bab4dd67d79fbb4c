/* What the library costs a process that locks its memory, runs in real time or is stopped. */
#include "tests/conformance/conformance.h"

#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>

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

    if (!threads)
        FAIL("no list of threads");
    for (const struct dirent *entry; (entry = readdir(threads));) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        cpu_set_t cores;

        if (thread > 0 && sched_getscheduler(thread) == SCHED_OTHER &&
            sched_getaffinity(thread, sizeof cores, &cores) == 0)
            others += CPU_EQUAL(&cores, &before);
    }
    closedir(threads);
    CHECK(others > 0 || prctl(PR_GET_SECCOMP) > 0);
}

/* The library does not see it come, as with the filter that systemd sets before exec. */
CASE(an_inherited_filter_may_kill_for_scheduling_calls, LIMITS | NATIVE)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setaffinity, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setscheduler, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    const struct sock_fprog filter = {COUNT_OF(rules), rules};
    __typeof__(&prctl) unseen_prctl = libc_function("prctl");

    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(unseen_prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    exchange(warm_pair());
}

CASE(a_read_only_timeout_is_left_alone, 0)
{
    static const struct timespec timeout = {0, 1000};
    const struct pair p = warm_pair();

    EQUAL(syscall(SYS_ppoll, &(struct pollfd){p.near->fd, POLLIN, 0}, 1, &timeout, NULL, 8), 0);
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

static bool ends_at_a_stop(struct actor *actor)
{
    stop_actor(actor);
    continue_actor(actor);
    return finishes_within(actor, 10 * QUIET_MS);
}

/* The library learns of a stop by its service thread, and misses one that finds that awake. */
static void expect_end_at_a_stop(struct actor *actor, step_function *step)
{
    begin(actor, step, 0);
    await_asleep(actor);
    AWAIT(ends_at_a_stop(actor));
}

CASE(a_stop_interrupts_what_it_does_in_the_kernel, PROCESSES | SIGNALS)
{
    const struct cast c = warm_cast();

    begin(c.near, poll_for_a_byte, 0);
    await_asleep(c.near);
    CHECK(!ends_at_a_stop(c.near));
    tell(c.far, put, 1);
    finish(c.near);
    expect_end_at_a_stop(c.near, wait_in_a_set_until_stopped);
    expect_end_at_a_stop(c.near, read_under_a_timeout_until_stopped);
    converse(c.near, c.far);
}

STEP(read_right_after_a_stop)
{
    set_timeout(end, SO_RCVTIMEO, 10);
    MUST(raise(SIGSTOP));
    FAILS(recv_once(end, 1, 0), EAGAIN);
}

CASE_WITH(a_stop_spares_the_next_call, PROCESSES | SIGNALS, "SHUNT_SPIN_US=0")
{
    const struct cast c = warm_cast();

    for (int round = 0; round < 20; round++) {
        begin(c.near, read_right_after_a_stop, 0);
        AWAIT(thread_state(c.near->pid) == 'T');
        continue_actor(c.near);
        finish(c.near);
    }
}
