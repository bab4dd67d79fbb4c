/* The library's own threads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* At load, before the program has pinned any thread. */
void threads_prepare(void);

/*
 * Runs `work` on a thread of its own, for calls that can block. The work must not outlive the
 * task that asked for it. False, with errno set, if no thread can be started.
 */
bool threads_start(void (*work)(void *argument), void *argument);

/* Whether this is the service thread or one of threads_start()'s. */
bool threads_is_own(void);

/* Waits until the kernel itself counts none of them, as unshare() and setns() demand. */
bool threads_await_none(uint64_t deadline);

/* Whether all of the program's threads have exited. */
bool threads_are_alone(void);

void threads_after_fork(void);
