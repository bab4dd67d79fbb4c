/* Pointers from the program, to which the kernel would answer EFAULT. */
#pragma once

#include "base/sys.h"

#include <errno.h>
#include <stdint.h>

#define POINTER_FIRST_PAGE ((uintptr_t)4096)
#define POINTER_NEAR ((uintptr_t)64 * 1024)

/* No process has this much address space. */
#define POINTER_BEYOND ((size_t)1 << 56)

/* NULL, or a field of it. Costs nothing, and so is all that the way of payload asks. */
static inline bool pointer_is_null(const void *pointer)
{
    return (uintptr_t)pointer < POINTER_FIRST_PAGE;
}

/* The same for an argument that may be NULL. */
static inline bool pointer_is_stray(const void *pointer)
{
    return pointer && pointer_is_null(pointer);
}

/* A system call, unless it points into the caller's stack. errno is kept. */
static inline bool pointer_is_readable(const void *pointer)
{
    if ((uintptr_t)pointer - (uintptr_t)__builtin_frame_address(0) < POINTER_NEAR)
        return true;
    if (pointer_is_null(pointer))
        return false;

    const int saved_errno = errno;

    /* This copies the word in, and only then finds that it has no such operation. */
    sys_call(SYS_rt_sigprocmask, -1, (uintptr_t)pointer & -sizeof(uint64_t), NULL,
             sizeof(uint64_t));

    const bool is_readable = errno != EFAULT;

    errno = saved_errno;
    return is_readable;
}
