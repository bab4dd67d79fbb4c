/* The library's start, and the calls that copy or end a process. */
#include "base/log.h"
#include "base/self.h"
#include "base/sys.h"
#include "config/config.h"
#include "link/service.h"
#include "preload/export.h"
#include "stream/descriptors.h"
#include "stream/escape.h"
#include "stream/fork.h"
#include "wait/epoll_set.h"
#include "wait/uring.h"

#include <dlfcn.h>
#include <paths.h>

static __thread bool fork_is_prepared;

static bool fork_needs_care(void)
{
    return !stream_is_inert() && preload_tracks_any() && !self_is_borrowed();
}

static void prepare_fork(void)
{
    fork_is_prepared = fork_needs_care();
    if (!fork_is_prepared)
        return;

    const int saved_errno = stream_enter();

    service_pause();
    stream_before_fork();
    errno = saved_errno;
}

static void resume_parent(void)
{
    if (!fork_is_prepared)
        return;
    stream_in_parent();
    service_resume();
    stream_leave(errno);
}

static void resume_child(void)
{
    const int saved_errno = errno;

    if (stream_is_inert())
        return;
    self_adopt();
    signals_after_fork();
    if (!fork_is_prepared)
        return;
    uring_after_fork();
    stream_in_child(epoll_after_fork);
    service_resume();
    stream_leave(saved_errno);
}

static void finish_at_exit(int status, void *unused)
{
    (void)status;
    (void)unused;
    /* exit() would do this next, and a stream of fopencookie()'s may write to a socket. */
    if (stream_is_active())
        fcloseall();
    stream_exit();
}

typedef int (*register_function)(void (*)(void), void (*)(void), void (*)(void), void *);

static register_function real_register(void)
{
    return (register_function)dlsym(RTLD_NEXT, "__register_atfork");
}

static void register_handlers(void)
{
    static _Atomic bool registered;

    if (atomic_exchange(&registered, true))
        return;
    /* An allocator that starts at its first use must get its fork handlers in before these. */
    void *volatile first = malloc(1);
    free(first);
    real_register()(prepare_fork, resume_parent, resume_child, NULL);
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

int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *dso);

/* Other libraries' constructors run first, and their handlers must not find the table locked. */
EXPORT int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                             void *dso)
{
    if (!is_allocator(__builtin_return_address(0)))
        register_handlers();
    return real_register()(prepare, parent, child, dso);
}
#endif

__attribute__((constructor)) static void start(void)
{
    const int saved_errno = errno;

    (void)REAL(close);
    self_adopt();
    log_remember_outputs();
    service_prepare();
    if (stream_end() == 0)
        config_capture();
    register_handlers();
    /* Registered this early, it runs after every handler and destructor that might use a socket. */
    on_exit(finish_at_exit, NULL);
    at_quick_exit(stream_exit);
    errno = saved_errno;
}

/* The service is paused before any fork handler takes a lock that a task might be waiting for. */
static pid_t fork_with(pid_t (*real)(void))
{
    if (!fork_needs_care())
        return real();

    const int saved_errno = stream_enter();

    stream_escape_inheritable_leftovers();
    service_pause();
    errno = saved_errno;

    const pid_t child = real();

    service_resume();
    stream_leave(errno);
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
        stream_abandon_all();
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
    if (stream_end() == 0)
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
    stream_exit();
    REAL(_exit)(status);
    __builtin_unreachable();
}

EXPORT_ALIAS(_Exit, _exit);

EXPORT void pthread_exit(void *result)
{
    if (!stream_is_inert() && sys_gettid() == self_pid()) {
        const int saved_errno = stream_enter();

        service_outlive_nobody();
        stream_leave(saved_errno);
    }
    REAL(pthread_exit)(result);
    __builtin_unreachable();
}
