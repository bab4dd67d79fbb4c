#include "base/real.h"

#include <dlfcn.h>
#include <errno.h>

OFTEN_DATA real_function real_functions[REAL_COUNT];

static int missing_call(void)
{
    errno = ENOSYS;
    return -1;
}

real_function real_resolve(enum real_call call)
{
    static const char names[] =
#define X(name) #name "\0"
        REAL_CALLS(X);
#undef X
    const int saved_errno = errno;
    const char *name = names;

    for (int i = 0; i < REAL_COUNT; i++, name += __builtin_strlen(name) + 1) {
        const real_function found = (real_function)dlsym(RTLD_NEXT, name);

        __atomic_store_n(&real_functions[i], found ? found : (real_function)missing_call,
                         __ATOMIC_RELAXED);
    }
    errno = saved_errno;
    return real_functions[call];
}
