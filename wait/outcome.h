/* How poll, select and epoll end: deadlines, signal masks and errno. */
#pragma once

#include "base/os/pointer.h"
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* A deadline of 0 means "do not wait". Neither of these is given a malformed timeout. */
uint64_t deadline_after_ms(int milliseconds);
uint64_t deadline_after(const struct timespec *timeout);

static inline bool timeout_is_valid(const struct timespec *timeout)
{
    return !timeout || (!pointer_is_null(timeout) && timeout->tv_sec >= 0 &&
                        timeout->tv_nsec >= 0 && timeout->tv_nsec < 1000000000);
}

/* What remains of a timeout that began to run at `began`. */
struct timespec timeout_left(struct timespec timeout, uint64_t began);

/* What a wait that has found nothing should now return: -EINTR, or 0 to go on. */
int outcome_of_signals(const sigset_t *mask);

/* A wait that always ends in its spin never sleeps under `mask`, so it must look now and then. */
void outcome_admit_signals(const sigset_t *mask);

/*
 * Returns `mask`, for a system call that will use it. When that lets two signals in at once, the
 * second sees the first one's mask in place of the thread's, so the thread's is noted beforehand.
 */
const sigset_t *outcome_lend_mask(const sigset_t *mask);

/* Leaves the library, runs the handlers, and turns a negative errno into -1. */
int outcome_leave(int result, const sigset_t *mask, int saved_errno);
