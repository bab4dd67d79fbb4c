/* Tells the process that owns the library's tables from a child that only borrows its memory. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* At load, and in a forked child. */
void self_adopt(void);

pid_t self_pid(void);

/* True in a child of vfork() or clone(), which must leave the tables alone. A system call. */
bool self_is_borrowed(void);

/* Before a child is made in a way that runs no fork handler. */
void self_lend(void);

extern _Atomic bool self_was_lent;

/* Usually no system call, but blind to a child that was made past libc. */
static inline bool self_seems_borrowed(void)
{
    return self_was_lent && self_is_borrowed();
}
