/* The library's start, and the calls that copy or end a process. */
#include "base/os/log.h"
#include "base/os/self.h"
#include "base/sys.h"
#include "config/config.h"
#include "event/service.h"
#include "preload/export.h"
#include "process/fork.h"
#include "socket/call/descriptors.h"
#include "socket/life/escape.h"
#include "wait/epoll_table.h"
#include "wait/uring.h"
#include "zcopy/watch.h"

#include <dlfcn.h>
#include <paths.h>

static __thread bool fork_is_prepared;
static _Atomic bool program_prepares_forks;

static bool fork_needs_care(void)
{
    return !start_is_inert() && preload_tracks_any() && !self_is_borrowed();
}

static void prepare_fork(void)
{
    fork_is_prepared = fork_needs_care();
    if (!fork_is_prepared)
        return;

    const int saved_errno = socket_enter();

    service_pause();
    fork_prepare();
    errno = saved_errno;
}

static void resume_parent(void)
{
    if (!fork_is_prepared)
        return;
    fork_in_parent();
    service_resume();
    socket_leave(errno);
}

static void resume_child(void)
{
    const int saved_errno = errno;

    if (start_is_inert())
        return;
    self_adopt();
    signals_after_fork();
    if (!fork_is_prepared) {
        /* Another thread may have been in mmap(). */
        watch_after_fork();
        return;
    }
    uring_after_fork();
    fork_in_child(epoll_after_fork);
    service_resume();
    socket_leave(saved_errno);
}

static void finish_at_exit(int status, void *unused)
{
    (void)status;
    (void)unused;
    /* exit() would do this next, and a stream of fopencookie()'s may write to a socket. */
    if (process_is_active())
        fcloseall();
    process_exit();
}

static void register_handlers(void)
{
    static _Atomic bool registered;

    if (atomic_exchange(&registered, true))
        return;
    /* An allocator that starts at its first use must get its fork handlers in before these. */
    void *volatile first = malloc(1);
    free(first);
    REAL(__register_atfork)(prepare_fork, resume_parent, resume_child, NULL);
}

/* ThreadSanitizer would call this before it can run instrumented code. */
#ifndef __SANITIZE_THREAD__
static bool is_allocator(const void *object)
{
    Dl_info caller;
    Dl_info allocator;

    return dladdr(object, &caller) && dladdr((void *)malloc, &allocator) &&
           caller.dli_fbase == allocator.dli_fbase;
}

/* Other libraries' constructors run first, and their handlers must not find the table locked. */
EXPORT int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                             void *dso)
{
    if (!is_allocator(__builtin_return_address(0))) {
        register_handlers();
        program_prepares_forks = program_prepares_forks || prepare;
    }
    return REAL(__register_atfork)(prepare, parent, child, dso);
}
#endif

__attribute__((constructor)) static void start(void)
{
    const int saved_errno = errno;

    (void)REAL(close);
    self_adopt();
    log_remember_outputs();
    threads_prepare();
    if (table_end() == 0)
        config_capture();
    register_handlers();
    /* Registered this early, it runs after every handler and destructor that might use a socket. */
    on_exit(finish_at_exit, NULL);
    at_quick_exit(process_exit);
    process_start();
    errno = saved_errno;
}

/*
 * The service is paused before an allocator takes a lock that a task might be waiting for. A
 * program's own handler, though, may wait for a thread that only the service can wake.
 */
static pid_t fork_with(pid_t (*real)(void))
{
    if (!fork_needs_care())
        return real();

    const int saved_errno = socket_enter();
    const bool pauses = !program_prepares_forks;

    escape_inheritable_leftovers();
    if (pauses)
        service_pause();
    errno = saved_errno;

    const pid_t child = real();

    if (pauses)
        service_resume();
    socket_leave(errno);
    return child;
}

EXPORT pid_t fork(void)
{
    return fork_with(REAL(fork));
}

static pid_t fork_without_handlers(void)
{
    prepare_fork();

    const pid_t child = REAL(_Fork)();

    if (child == 0)
        resume_child();
    else
        resume_parent();
    return child;
}

EXPORT pid_t _Fork(void)
{
    return fork_with(fork_without_handlers);
}

/* No handler runs in such a child, so it must find nothing but plain TCP. */
EXPORT int clone(int (*run)(void *), void *stack, int flags, void *argument, ...)
{
    va_list rest;

    va_start(rest, argument);
    void *parent_id = va_arg(rest, void *);
    void *storage = va_arg(rest, void *);
    void *child_id = va_arg(rest, void *);
    va_end(rest);
    self_lend();
    if (!(flags & CLONE_THREAD))
        process_abandon_all(DETAIL_CLONE);
    return REAL(clone)(run, stack, flags, argument, parent_id, storage, child_id);
}

static int silence_standard_streams(void)
{
    const int null = open(_PATH_DEVNULL, O_RDWR);

    if (null < 0)
        return -1;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    if (null > STDERR_FILENO)
        close(null);
    return 0;
}

/* glibc's own would end the parent without a call that Shunt sees. */
EXPORT int daemon(int keeps_folder, int keeps_streams)
{
    if (table_end() == 0)
        return REAL(daemon)(keeps_folder, keeps_streams);

    const pid_t child = fork();

    if (child > 0)
        _exit(EXIT_SUCCESS);
    if (child < 0 || setsid() < 0 || (!keeps_folder && chdir("/") != 0))
        return -1;
    return keeps_streams ? 0 : silence_standard_streams();
}

EXPORT void _exit(int status)
{
    process_exit();
    REAL(_exit)(status);
    __builtin_unreachable();
}

EXPORT_ALIAS(_Exit, _exit);

EXPORT void pthread_exit(void *result)
{
    if (!start_is_inert() && sys_gettid() == self_pid()) {
        const int saved_errno = socket_enter();

        service_outlive_nobody();
        socket_leave(saved_errno);
    }
    REAL(pthread_exit)(result);
    __builtin_unreachable();
}
