/* The library's own threads. Private to the service. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Waits until the kernel itself counts none of them, as unshare() and setns() demand. */
bool threads_await_none(uint64_t deadline);

/* Whether all of the program's threads have exited. */
bool threads_are_alone(void);

void threads_after_fork(void);
