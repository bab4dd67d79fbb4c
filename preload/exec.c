/* The calls that start another program. glibc's variants do not go through one another. */
#include "preload/export.h"
#include "socket/life/escape.h"

#include <alloca.h>

#define EXEC(call)                                    \
    __extension__({                                   \
        const bool prepared_ = process_before_exec(); \
        const int result_ = (call);                   \
        if (prepared_)                                \
            process_after_failed_exec();              \
        result_;                                      \
    })

EXPORT int execve(const char *path, char *const arguments[], char *const environment[])
{
    return EXEC(REAL(execve)(path, arguments, environment));
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const environment[])
{
    return EXEC(REAL(execvpe)(file, arguments, environment));
}

EXPORT int fexecve(int fd, char *const arguments[], char *const environment[])
{
    return EXEC(REAL(fexecve)(fd, arguments, environment));
}

EXPORT int execveat(int folder, const char *path, char *const arguments[],
                    char *const environment[], int flags)
{
    return EXEC(REAL(execveat)(folder, path, arguments, environment, flags));
}

EXPORT int execv(const char *path, char *const arguments[])
{
    return execve(path, arguments, environ);
}

EXPORT int execvp(const char *file, char *const arguments[])
{
    return execvpe(file, arguments, environ);
}

static int exec_list(__typeof__(&execve) exec, const char *file, const char *first, va_list rest,
                     bool has_environment)
{
    va_list counting;
    size_t count = 1;

    va_copy(counting, rest);
    for (const char *argument = first; argument; argument = va_arg(counting, const char *))
        count++;
    va_end(counting);

    /* These may be called after fork() or in a signal handler, where malloc() is not safe. */
    char **arguments = alloca(count * sizeof *arguments);

    arguments[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        arguments[i] = va_arg(rest, char *);
    return exec(file, arguments, has_environment ? va_arg(rest, char **) : environ);
}

#define EXEC_LIST(name, exec, has_environment)                                  \
    EXPORT int name(const char *file, const char *first, ...)                   \
    {                                                                           \
        va_list rest;                                                           \
        va_start(rest, first);                                                  \
        const int result = exec_list(exec, file, first, rest, has_environment); \
        va_end(rest);                                                           \
        return result;                                                          \
    }

EXEC_LIST(execl, execve, false)
EXEC_LIST(execle, execve, true)
EXEC_LIST(execlp, execvpe, false)

EXPORT int system(const char *command)
{
    escape_inheritable(DETAIL_SYSTEM);
    return REAL(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    escape_inheritable(DETAIL_POPEN);
    return REAL(popen)(command, mode);
}

#define SPAWN(name)                                                                            \
    EXPORT int name(pid_t *child, const char *file, const posix_spawn_file_actions_t *actions, \
                    const posix_spawnattr_t *attributes, char *const arguments[],              \
                    char *const environment[])                                                 \
    {                                                                                          \
        escape_inheritable(DETAIL_SPAWN);                                                      \
        return REAL(name)(child, file, actions, attributes, arguments, environment);           \
    }

SPAWN(posix_spawn)
SPAWN(posix_spawnp)
SPAWN(pidfd_spawn)
SPAWN(pidfd_spawnp)

EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int fd, int target)
{
    const int error = REAL(posix_spawn_file_actions_adddup2)(actions, fd, target);

    if (error == 0)
        escape_expose(fd, DETAIL_SPAWN);
    return error;
}
