#include "wait/outcome.h"

#include "base/clock.h"
#include "base/os/signals.h"
#include "base/sys.h"

#include <errno.h>

#define SPINS_PER_LOOK 16

static __thread uint64_t own_mask;
static __thread bool own_mask_known;

uint64_t deadline_after_ms(int milliseconds)
{
    if (milliseconds <= 0)
        return milliseconds == 0 ? 0 : NEVER;
    return clock_now() + (uint64_t)milliseconds * MILLISECOND;
}

uint64_t deadline_after(const struct timespec *timeout)
{
    if (!timeout || timeout->tv_sec > INT32_MAX)
        return NEVER;
    if (timeout->tv_sec == 0 && timeout->tv_nsec == 0)
        return 0;
    return clock_now() + (uint64_t)timeout->tv_sec * SECOND + (uint64_t)timeout->tv_nsec;
}

struct timespec timeout_left(struct timespec timeout, uint64_t began)
{
    const uint64_t elapsed = clock_now() - began;

    timeout.tv_sec -= (time_t)(elapsed / SECOND);
    timeout.tv_nsec -= (long)(elapsed % SECOND);
    if (timeout.tv_nsec < 0)
        timeout = (struct timespec){timeout.tv_sec - 1, timeout.tv_nsec + (long)SECOND};
    return timeout.tv_sec < 0 ? (struct timespec){0} : timeout;
}

int outcome_of_signals(const sigset_t *mask)
{
    return signals_caught_outside(mask) ? -EINTR : 0;
}

const sigset_t *outcome_lend_mask(const sigset_t *mask)
{
    if (mask && !own_mask_known) {
        own_mask = signals_own_mask();
        own_mask_known = true;
    }
    return mask;
}

void outcome_admit_signals(const sigset_t *mask)
{
    static __thread unsigned spins;

    if (mask && (spins++ % SPINS_PER_LOOK == 0))
        sys_poll_now(NULL, 0, outcome_lend_mask(mask));
}

int outcome_leave(int result, const sigset_t *mask, int saved_errno)
{
    if (own_mask_known)
        signals_keep_blocked(own_mask);
    own_mask_known = false;

    /* These came in through `mask` alone, and are pending behind the thread's own mask again. */
    const bool needs_mask = signal_state.caught & ~signal_state.blocked;

    errno = saved_errno;
    signals_resume();
    if (result == -EINTR && mask && needs_mask)
        sys_poll_now(NULL, 0, mask);
    errno = result < 0 ? -result : saved_errno;
    return result < 0 ? -1 : result;
}
