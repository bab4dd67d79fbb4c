#include "base/libc.h"

#include "base/real.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/lib-names.h>

/* These two serve calls from the constructors that run before this library's. */
static long next_syscall(long number, ...)
{
    long a[6];
    va_list rest;

    va_start(rest, number);
    for (size_t i = 0; i < COUNT_OF(a); i++)
        a[i] = va_arg(rest, long);
    va_end(rest);
    return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

static int next_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                      const sigset_t *mask)
{
    return REAL(ppoll)(fds, count, timeout, mask);
}

struct libc_calls libc = {next_syscall, clock_gettime, next_ppoll};

/* Not on first use: that may be in a signal handler or an allocator, and dlopen() allocates. */
__attribute__((constructor(101))) static void find_libc(void)
{
    const int saved_errno = errno;
    void *const handle = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);

    if (handle)
        libc = (struct libc_calls){dlsym(handle, "syscall"), dlsym(handle, "clock_gettime"),
                                   dlsym(handle, "ppoll")};
    errno = saved_errno;
}
