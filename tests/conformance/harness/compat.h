/* What the cases use and glibc 2.28 lacks. */
#pragma once

#include <semaphore.h>
#include <time.h>

/* Readable once the process has ended. The flag gets the call past tests/tools/old_kernel.c. */
static inline int open_process(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, O_NONBLOCK);
}

#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif

#if !__GLIBC_PREREQ(2, 30)
#define gettid() ((pid_t)syscall(SYS_gettid))
#define tgkill(process, thread, signal) ((int)syscall(SYS_tgkill, process, thread, signal))

static inline int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *until)
{
    const long second = 1000000000;
    struct timespec now;
    struct timespec wall;

    clock_gettime(clock, &now);
    clock_gettime(CLOCK_REALTIME, &wall);

    const long end = (wall.tv_sec + until->tv_sec - now.tv_sec) * second + wall.tv_nsec +
                     until->tv_nsec - now.tv_nsec;

    return sem_timedwait(semaphore, &(struct timespec){end / second, end % second});
}
#endif

/* Shunt supplies these where libc does not. */
#if !__GLIBC_PREREQ(2, 34)
#pragma weak close_range
#pragma weak closefrom
#pragma weak execveat
#pragma weak _Fork
#endif
#if !__GLIBC_PREREQ(2, 35)
#pragma weak epoll_pwait2
#endif
