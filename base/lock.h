/*
 * A small mutex. All zeroes is unlocked, so a forked child can reset one. A program's thread
 * takes one only between signals_defer() and signals_resume().
 */
#pragma once

#include "base/compiler.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    LOCK_FREE,
    LOCK_HELD,
    LOCK_WANTED
};

struct lock {
    _Atomic uint32_t state;
};

/* Sleeps while `*word` is `expected`, until `deadline` at most. Both work across processes. */
void futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t deadline);
void futex_wake(_Atomic uint32_t *word, int waiters);

void lock_wait(struct lock *lock);
void lock_pass_on(struct lock *lock);

static inline void lock_take(struct lock *lock)
{
    uint32_t expected = LOCK_FREE;

    if (UNLIKELY(!atomic_compare_exchange_strong_explicit(
            &lock->state, &expected, LOCK_HELD, memory_order_acquire, memory_order_relaxed)))
        lock_wait(lock);
}

static inline bool lock_try(struct lock *lock)
{
    uint32_t expected = LOCK_FREE;

    return atomic_compare_exchange_strong_explicit(&lock->state, &expected, LOCK_HELD,
                                                   memory_order_acquire, memory_order_relaxed);
}

/* A lock that is wanted stays held for lock_pass_on(). */
static inline void lock_release(struct lock *lock)
{
    if (UNLIKELY(atomic_fetch_sub_explicit(&lock->state, 1, memory_order_release) != LOCK_HELD))
        lock_pass_on(lock);
}
