/* Working memory for one call: too large for a small stack, and malloc is not signal-safe. */
#pragma once

#include <stddef.h>

/* Up to this size it costs no system call. */
#define SCRATCH_SIZE ((size_t)60 * 1024)

/* NULL if memory is short. */
void *scratch_take(size_t size);
void scratch_give(void *memory, size_t size);
void scratch_after_fork(void);
