/* Tells the process that owns the library's tables from a child that only borrows its memory. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* At load, and in a forked child. */
void self_adopt(void);

pid_t self_pid(void);

/* True in a child of vfork() or clone(), which must leave the tables alone. A system call. */
bool self_is_borrowed(void);
