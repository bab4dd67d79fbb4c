#include "base/lock.h"

#include "base/clock.h"
#include "base/sys.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#define SPINS_BEFORE_SLEEP 100

void futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t deadline)
{
    const int saved_errno = errno;
    struct timespec left;

    if (deadline != NEVER)
        left = clock_left(deadline);
    sys_call(SYS_futex, word, FUTEX_WAIT, expected, deadline == NEVER ? NULL : &left);
    errno = saved_errno;
}

void futex_wake(_Atomic uint32_t *word, int waiters)
{
    sys_call(SYS_futex, word, FUTEX_WAKE, waiters);
}

void lock_wait(struct lock *lock)
{
    for (int i = 0; i < SPINS_BEFORE_SLEEP; i++) {
        uint32_t expected = LOCK_FREE;

        if (atomic_load_explicit(&lock->state, memory_order_relaxed) == LOCK_FREE &&
            atomic_compare_exchange_strong(&lock->state, &expected, LOCK_HELD))
            return;
        cpu_relax();
    }
    while (atomic_exchange_explicit(&lock->state, LOCK_WANTED, memory_order_acquire) != LOCK_FREE)
        futex_wait(&lock->state, LOCK_WANTED, NEVER);
}

OUT_OF_LINE void lock_pass_on(struct lock *lock)
{
    atomic_store_explicit(&lock->state, LOCK_FREE, memory_order_release);
    futex_wake(&lock->state, 1);
}
