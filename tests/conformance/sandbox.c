/* Changes of credentials, namespaces and seccomp filter in mid-stream. */
#include "tests/conformance/conformance.h"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>

static void confine_by(step_function *step)
{
    const struct cast c = loaded_cast();

    tell(c.near, step, 0);
    converse(c.near, c.far);
    tell(c.far, expect_hand_back, REASON_SANDBOX);
}

/* Without the privilege to become another user, the call still has to be taken for a change. */
STEP(change_user)
{
    if (setgid(ANOTHER_USER) == 0)
        MUST(setuid(ANOTHER_USER));
    else
        MUST(setresuid(getuid(), getuid(), getuid()));
}

CASE(by_setuid, PROCESSES | LIMITS)
{
    confine_by(change_user);
}

static struct call *reader;

STEP(block_a_reader)
{
    reader = blocked_call(read_once, end, 1);
}

STEP(join_the_reader)
{
    EQUAL(join_call(reader), 1);
}

/* libc makes every thread repeat the call, by a signal that must not show as EINTR. */
CASE(setuid_under_a_blocked_reader, PROCESSES | LIMITS)
{
    const struct cast c = warm_cast();

    tell(c.near, block_a_reader, 0);
    tell(c.near, change_user, 0);
    tell(c.far, put, 1);
    tell(c.near, join_the_reader, 0);
    tell(c.far, expect_hand_back, REASON_SANDBOX);
}

/* Another user may have no access to the RDMA device. */
CASE(shared_memory_returns_after_setuid, PROCESSES | LIMITS)
{
    const struct cast c = loaded_cast();

    tell(c.near, change_user, 0);
    tell(c.far, expect_hand_back, REASON_SANDBOX);
    if (options.carrier != CARRIER_RDMA)
        shift_again(c);
    converse(c.near, c.far);
}

CASE(new_links_after_setuid, PROCESSES | LIMITS)
{
    const struct cast c = loaded_cast();

    tell(c.near, change_user, 0);
    tell(c.far, expect_hand_back, REASON_SANDBOX);
    connect_cast(c);
    warm_up_cast(c);
    converse(c.near, c.far);
}

CASE(child_that_changes_user_leaves_the_link_alone, PROCESSES | LIMITS)
{
    const struct cast c = loaded_cast();
    struct actor *child = forked(c.near);

    tell(child, close_copy, 0);
    tell(child, change_user, 0);
    converse(c.near, c.far);
}

/* The kernel refuses this to a process that has a second thread. */
STEP(leave_namespaces)
{
    MUST(unshare(CLONE_NEWUSER | CLONE_NEWNET));
}

CASE(by_unshare, PROCESSES | LIMITS)
{
    confine_by(leave_namespaces);
}

/* A second thread makes this fail with EINVAL. */
STEP(enter_mount_namespace)
{
    const int fd = MUST(open("/proc/self/ns/mnt", O_RDONLY));

    CHECK(setns(fd, CLONE_NEWNS) == 0 || errno == EPERM);
}

CASE(by_setns, PROCESSES | LIMITS)
{
    confine_by(enter_mount_namespace);
}

#define ALLOW(name)                                        \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* Much what sshd allows during its key exchange. The argument chooses the call that installs it. */
STEP(install_filter)
{
    static struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(read),
        ALLOW(write),
        ALLOW(close),
        ALLOW(shutdown),
        ALLOW(ppoll),
        ALLOW(futex),
        ALLOW(clock_gettime),
        ALLOW(getpid),
        ALLOW(gettid),
        ALLOW(rt_sigprocmask),
        ALLOW(mmap),
        ALLOW(munmap),
        ALLOW(brk),
        ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    const struct sock_fprog program = {COUNT_OF(rules), rules};

    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (argument)
        MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program));
    else
        MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

/* Enough calls to make a connection busy. */
STEP(read_and_write_only)
{
    struct pollfd watched = {end->fd, POLLIN, 0};

    while (unread(end) > 0) {
        EQUAL(ppoll(&watched, 1, NULL, NULL), 1);
        CHECK(read_by(end, 0) > 0);
        EQUAL(write_by(end, 0), FEW);
    }
    MUST(close(end->fd));
}

static void serve_under_a_filter(struct actor *confined, struct actor *peer, bool by_syscall)
{
    tell(confined, install_filter, by_syscall);
    tell(confined, read_and_write_only, 0);
    tell(peer, get_unread, 0);
}

static void expect_clean_exit(struct actor *actor)
{
    int status;

    leave(actor);
    MUST(waitpid(actor->pid, &status, 0));
    EQUAL(status, 0);
}

CASE(by_seccomp, PROCESSES | LIMITS)
{
    for (int by_syscall = 0; by_syscall < 2; by_syscall++) {
        const struct cast c = loaded_cast();

        serve_under_a_filter(c.near, c.far, by_syscall);
        tell(c.far, get_eof, 0);
        tell(c.far, expect_hand_back, REASON_SANDBOX);
        expect_clean_exit(c.near);
    }
}

/* As in sshd, where the parent then takes the stream back. */
CASE(by_seccomp_in_a_child, PROCESSES | LIMITS)
{
    const struct cast c = loaded_cast();
    struct actor *child = forked(c.near);

    serve_under_a_filter(child, c.far, false);
    leave(child);
    converse(c.near, c.far);
    tell(c.far, expect_hand_back, REASON_SANDBOX);
}
