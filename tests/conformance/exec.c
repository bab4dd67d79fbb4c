/* Connections that pass to another program, with unread bytes waiting at both ends. */
#include "tests/conformance/conformance.h"

#include <dlfcn.h>
#include <spawn.h>

enum program {
    WITH_SHUNT,
    WITHOUT_SHUNT,
};

static struct cast ready_for(enum program program)
{
    const struct cast c = loaded_cast();

    if (program == WITHOUT_SHUNT)
        tell(c.near, drop_preload, 0);
    return c;
}

static void exec_by(step_function *step, enum program program)
{
    const struct cast c = ready_for(program);

    tell(c.near, step, 0);
    converse(c.near, c.far);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
    leave(c.near);
    tell(c.far, get_eof, 0);
}

#define EXEC_CASE(name, call)                          \
    STEP(call_##name)                                  \
    {                                                  \
        char *const *argv = command_for(this_actor()); \
                                                       \
        MUST(call);                                    \
    }                                                  \
    CASE(by_##name, PROCESSES | SLOW)                  \
    {                                                  \
        exec_by(call_##name, WITHOUT_SHUNT);           \
    }

EXEC_CASE(execve, execve(argv[0], argv, environ))
EXEC_CASE(execvp, execvp(argv[0], argv))
EXEC_CASE(execvpe, execvpe(argv[0], argv, environ))
EXEC_CASE(execl, execl(argv[0], argv[0], argv[1], NULL))
EXEC_CASE(execle, execle(argv[0], argv[0], argv[1], NULL, environ))
EXEC_CASE(execlp, execlp(argv[0], argv[0], argv[1], NULL))
EXEC_CASE(fexecve, fexecve(MUST(open(argv[0], O_RDONLY | O_CLOEXEC)), argv, environ))
EXEC_CASE(execveat, execveat(AT_FDCWD, argv[0], argv, environ, 0))
EXEC_CASE(syscall, syscall(SYS_execve, argv[0], argv, environ))

CASE(into_a_program_without_shunt, PROCESSES)
{
    exec_by(exec_self, WITHOUT_SHUNT);
}

CASE(into_a_program_with_shunt, PROCESSES)
{
    exec_by(exec_self, WITH_SHUNT);
}

static void reap(pid_t child)
{
    int status;

    MUST(waitpid(child, &status, 0));
    EQUAL(status, 0);
}

STEP(call_fork_and_exec)
{
    const pid_t child = MUST(fork());

    if (child == 0)
        MUST(execv(command_for(actor_at(argument))[0], command_for(actor_at(argument))));
    reap(child);
}

/* As Python does: the child tidies descriptors, which must not touch the parent's tables. */
STEP(call_vfork)
{
    char *const *argv = command_for(actor_at(argument));
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    const pid_t child = vfork();

    if (child == 0) {
        dup2(end->fd, 70);
        close(end->fd);
        dup2(70, end->fd);
        close_range(70, ~0U, 0);
        execv(argv[0], argv);
        _exit(1);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    reap(child);
}

STEP(call_posix_spawn)
{
    char *const *argv = command_for(actor_at(argument));
    pid_t child;

    EQUAL(posix_spawn(&child, argv[0], NULL, NULL, argv, environ), 0);
    reap(child);
}

/* Only the file action lets the socket through. */
STEP(call_posix_spawnp)
{
    char *const *argv = command_for(actor_at(argument));
    const int copy = MUST(fcntl(end->fd, F_DUPFD_CLOEXEC, 70));
    posix_spawn_file_actions_t actions;
    pid_t child;

    MUST(fcntl(end->fd, F_SETFD, FD_CLOEXEC));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, copy, end->fd);
    EQUAL(posix_spawnp(&child, argv[0], &actions, NULL, argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    reap(child);
}

/* Where libc lacks them, its posix_spawn() stands in: no preload sees that step of theirs. */
static void spawn_with_pidfd(const char *name, size_t argument)
{
    __typeof__(&posix_spawn) spawn = dlsym(RTLD_DEFAULT, name);
    char *const *argv = command_for(actor_at(argument));
    int status;
    pid_t child;
    int error = spawn ? spawn(&child, argv[0], NULL, NULL, argv, environ) : ENOSYS;

    if (error == ENOSYS) {
        spawn = libc_function("posix_spawn");
        error = spawn(&child, argv[0], NULL, NULL, argv, environ);
    }
    EQUAL(error, 0);
    MUST(wait(&status));
    EQUAL(status, 0);
}

STEP(call_pidfd_spawn)
{
    spawn_with_pidfd("pidfd_spawn", argument);
}

STEP(call_pidfd_spawnp)
{
    spawn_with_pidfd("pidfd_spawnp", argument);
}

STEP(call_system)
{
    EQUAL(system(shell_command_for(actor_at(argument))), 0);
}

STEP(call_popen)
{
    FILE *input = popen(shell_command_for(actor_at(argument)), "w");

    CHECK(input != NULL);
    EQUAL(pclose(input), 0);
}

/* The new program takes its turn, and then the parent has the stream again. */
static void spawn_by(step_function *step, enum program program, enum reason reason)
{
    const struct cast c = ready_for(program);
    struct actor *child = offspring(c.near, step);

    tell(child, get, 5000);
    tell(child, put, 6000);
    leave(child);
    finish(c.near);
    converse(c.near, c.far);
    tell(c.far, expect_hand_back, reason);
}

static void spawn_after_the_writer_has_shut_down(step_function *step)
{
    const struct cast c = ready_for(WITHOUT_SHUNT);

    tell(c.far, shut, SHUT_WR);
    tell(c.near, await_event, POLLRDHUP);

    struct actor *child = offspring(c.near, step);

    tell(child, get, 5000);
    leave(child);
    finish(c.near);
    tell(c.near, get_eof, 0);
    tell(c.near, put, 100);
    tell(c.far, get_unread, 0);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
}

CASE(after_the_writer_has_shut_down, PROCESSES)
{
    const struct cast c = ready_for(WITHOUT_SHUNT);

    tell(c.far, shut, SHUT_WR);
    tell(c.near, await_event, POLLRDHUP);
    tell(c.near, exec_self, 0);
    tell(c.near, get_eof, 0);
    tell(c.near, put, 100);
    tell(c.far, get_unread, 0);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
}

CASE(after_its_own_shutdown, PROCESSES)
{
    const struct cast c = ready_for(WITHOUT_SHUNT);

    tell(c.near, shut, SHUT_WR);
    tell(c.near, exec_self, 0);
    tell(c.far, get_eof, 0);
    tell(c.far, put, 100);
    tell(c.near, get_unread, 0);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
}

static struct actor *left_with_unread_bytes(enum program program)
{
    const struct cast c = ready_for(program);

    tell(c.far, get_unread, 0);
    tell(c.far, settle, 0);
    allow_replay(end_of(c.far));
    leave(c.far);
    tell(c.near, await_event, POLLRDHUP);
    tell(c.near, settle, 0);
    return c.near;
}

CASE(after_the_writer_has_exited, PROCESSES)
{
    for (enum program program = WITH_SHUNT; program <= WITHOUT_SHUNT; program++) {
        struct actor *reader = left_with_unread_bytes(program);

        tell(reader, exec_self, 0);
        tell(reader, get_eof, 0);
    }
}

static void spawn_after_the_writer_has_exited(step_function *step)
{
    struct actor *reader = left_with_unread_bytes(WITHOUT_SHUNT);
    struct actor *child = offspring(reader, step);

    tell(child, get, 5000);
    leave(child);
    finish(reader);
    tell(reader, get_eof, 0);
}

#define SPAWN_CASES(name)                                    \
    CASE(by_##name, PROCESSES)                               \
    {                                                        \
        spawn_by(call_##name, WITHOUT_SHUNT, REASON_ESCAPE); \
        spawn_by(call_##name, WITH_SHUNT, REASON_ESCAPE);    \
    }                                                        \
    CASE(name##_after_the_writer_has_shut_down, PROCESSES)   \
    {                                                        \
        spawn_after_the_writer_has_shut_down(call_##name);   \
    }                                                        \
    CASE(name##_after_the_writer_has_exited, PROCESSES)      \
    {                                                        \
        spawn_after_the_writer_has_exited(call_##name);      \
    }

SPAWN_CASES(fork_and_exec)
SPAWN_CASES(vfork)
SPAWN_CASES(posix_spawn)
SPAWN_CASES(system)
SPAWN_CASES(popen)

CASE(by_posix_spawnp, PROCESSES)
{
    spawn_by(call_posix_spawnp, WITH_SHUNT, REASON_ESCAPE);
}

CASE(by_pidfd_spawn, PROCESSES | SLOW)
{
    spawn_by(call_pidfd_spawn, WITHOUT_SHUNT, REASON_ESCAPE);
    spawn_by(call_pidfd_spawnp, WITHOUT_SHUNT, REASON_ESCAPE);
}

CASE(both_ends_at_once, PROCESSES)
{
    const struct cast c = ready_for(WITHOUT_SHUNT);

    tell(c.near, settle, 0);
    tell(c.far, settle, 0);
    begin(c.far, exec_self, 0);
    tell(c.near, exec_self, 0);
    finish(c.far);
    converse(c.near, c.far);
}

/* What the peer must send again does not fit its socket, so it trickles while the program reads. */
CASE_WITH(with_a_full_window_waiting, PROCESSES, NO_STALL)
{
    const struct cast c = warm_cast();

    tell(c.far, fill, 0);
    tell(c.far, set_send_buffer, 16 * KIB);
    tell(c.near, drop_preload, 0);
    tell(c.near, exec_self, 0);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
    begin(c.far, shut, SHUT_WR);
    tell(c.near, get_eof, 0);
    finish(c.far);
}

CASE(while_the_peer_is_in_a_large_write, PROCESSES)
{
    const struct cast c = warm_cast();

    begin(c.far, put, 6 * MIB);
    tell(c.near, get, MIB + 1);
    tell(c.near, expect_link, 0);
    tell(c.near, drop_preload, 0);
    tell(c.near, exec_self, 0);
    tell(c.near, get, 5 * MIB - 1);
    finish(c.far);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
}

STEP(close_on_exec)
{
    MUST(fcntl(end->fd, F_SETFD, FD_CLOEXEC));
}

CASE(close_on_exec_delivers_and_ends, PROCESSES)
{
    const struct cast c = warm_cast();

    tell(c.near, close_on_exec, 0);
    tell(c.near, settle, 0);
    tell(c.far, settle, 0);
    tell(c.near, put, 40000);
    tell(c.near, exec_self, 0);
    tell(c.far, get_eof, 0);
}

/* A holder that never uses the socket cannot be left to send what the link had not delivered. */
CASE(close_on_exec_delivers_while_a_child_holds_on, PROCESSES)
{
    const struct cast c = warm_cast();

    tell(c.near, close_on_exec, 0);
    tell(c.near, fill, 0);
    tell(c.near, set_send_buffer, 16 * KIB);

    struct actor *holder = forked(c.near);

    tell(c.near, exec_self, 0);
    tell(c.far, get_unread, 0);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
    leave(holder);
    tell(c.far, get_eof, 0);
}

STEP(block_a_reader)
{
    blocked_call(read_once, end, 1);
}

CASE(with_a_thread_blocked_on_the_socket, PROCESSES)
{
    const struct cast c = warm_cast();

    tell(c.near, put, 30000);
    tell(c.near, block_a_reader, 0);
    tell(c.near, exec_self, 0);
    converse(c.near, c.far);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
}

/* The writer goes between the fork and the exec. */
CASE(child_execs_after_the_writer_has_exited, PROCESSES)
{
    const struct cast c = ready_for(WITHOUT_SHUNT);
    struct actor *child = forked(c.near);

    tell(c.far, get_unread, 0);
    tell(c.far, settle, 0);
    allow_replay(end_of(c.far));
    leave(c.far);
    tell(c.near, await_event, POLLRDHUP);
    tell(c.near, settle, 0);
    tell(c.near, close_copy, 0);
    tell(child, exec_self, 0);
    tell(child, get_eof, 0);
}

CASE_WITH(spawn_without_the_socket_keeps_the_link, PROCESSES, NO_STALL)
{
    step_function *const steps[] = {call_fork_and_exec, call_posix_spawn, call_system, call_popen};
    const struct cast c = ready_for(WITHOUT_SHUNT);

    tell(c.near, close_on_exec, 0);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        leave(offspring(c.near, steps[i]));
        finish(c.near);
    }
    converse(c.near, c.far);
}

STEP(vfork_and_close_everything)
{
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    const pid_t child = vfork();

    if (child == 0) {
        close(end->fd);
        close_range(3, ~0U, 0);
        execl("/bin/true", "true", NULL);
        _exit(1);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    reap(child);
}

CASE(vfork_child_that_closes_the_socket_keeps_the_link, PROCESSES)
{
    const struct cast c = ready_for(WITHOUT_SHUNT);

    tell(c.near, vfork_and_close_everything, 0);
    converse(c.near, c.far);
}

enum passing {
    KEEPS,
    INHERITS,
    COPIES,
    USES,
    REPLACES,
    PASSINGS
};

/* Only the child of a true vfork() shares the parent's memory. */
static void vfork_and_exec(int fd, enum passing passing)
{
    static volatile bool is_shared;

    is_shared = false;
    MUST(fcntl(fd, F_SETFD, FD_CLOEXEC));
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    const pid_t child = vfork();

    if (child == 0) {
        is_shared = true;
        if (passing == INHERITS)
            fcntl(fd, F_SETFD, 0);
        if (passing == COPIES)
            dup2(fd, UNUSED_FD);
        if (passing == USES)
            ioctl(fd, FIONREAD, &(int){0});
        if (passing == REPLACES && (dup2(open("/dev/null", O_WRONLY), fd) != fd ||
                                    write(fd, "not for the peer", 16) != 16))
            _exit(1);
        execl("/bin/true", "true", NULL);
        _exit(1);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    reap(child);
    CHECK(is_shared);
}

static void fork_and_exit(void)
{
    const pid_t child = MUST(fork());

    if (child == 0)
        _exit(0);
    reap(child);
}

CASE(vfork_stays_vfork_until_a_shift, PROCESSES | LIMITS)
{
    for (int way = 0; way < 2 * REPLACES; way++) {
        const struct pair p = cold_pair();

        trying("way %d", way);
        exchange(p);
        MUST(fcntl(p.far->fd, F_SETFD, FD_CLOEXEC));
        if (way >= REPLACES)
            fork_and_exit();
        vfork_and_exec(p.near->fd, way % REPLACES);
        warm_up(p);
        exchange(p);
        close_end(p.near);
        close_end(p.far);
    }
}

CASE(vfork_stays_vfork_after_a_shift, PROCESSES | LIMITS)
{
    for (enum passing passing = KEEPS; passing < PASSINGS; passing++) {
        const struct pair p = warm_pair();

        trying("way %d", passing);
        deliver(p.far, FEW);
        MUST(fcntl(p.far->fd, F_SETFD, FD_CLOEXEC));
        vfork_and_exec(p.near->fd, passing);
        exchange(p);
        if (passing == INHERITS || passing == COPIES || passing == USES)
            expect_hand_back(p.near, REASON_ESCAPE);
        close_end(p.near);
        close_end(p.far);
    }
}

/* The child dies inside the library if it waits there for the stopped peer. */
STEP(vfork_a_child_that_is_killed)
{
    handle(SIGUSR1, count_signal, 0);
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    const pid_t child = vfork();

    if (child == 0) {
        ualarm(QUIET_MS * 1000, 0);
        execl("/bin/true", "true", NULL);
        _exit(1);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    MUST(waitpid(child, NULL, 0));
    MUST(raise(SIGUSR1));
    EQUAL(handled, 1);
}

CASE(a_killed_vfork_child_leaves_the_parent_whole, PROCESSES | SIGNALS | LIMITS | SLOW)
{
    const struct cast c = ready_for(WITHOUT_SHUNT);

    stop_actor(c.far);
    tell(c.near, vfork_a_child_that_is_killed, 0);
    continue_actor(c.far);
    converse(c.near, c.far);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
}

CASE(failed_exec_loses_nothing, PROCESSES)
{
    const struct cast c = ready_for(WITH_SHUNT);

    tell(c.near, fail_to_exec, 0);
    converse(c.near, c.far);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
    connect_cast(c);
    warm_up_cast(c);
}
