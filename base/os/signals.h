/*
 * Keeps the program's signal handlers out of the library. A handler may write, close, exit or
 * longjmp, so one that would run while a thread is inside is put off until the thread leaves, as
 * the kernel puts it off until a system call returns. That also tells a waiting thread that a
 * signal came, even while it spins. Faults such as SIGSEGV are never touched.
 */
#pragma once

#include "base/compiler.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct signal_state {
    unsigned depth;
    volatile bool interrupts;  /* one of the caught signals lacks SA_RESTART */
    volatile uint64_t caught;  /* a bit for each signal that is put off */
    volatile uint64_t blocked; /* those of them that were blocked for that */
    volatile uint64_t handled; /* a bit for each whose handler has run since this was cleared */
    int *volatile tripwire;    /* a pollfd's descriptor, which a caught signal makes invalid */
    _Atomic uint32_t *volatile pulse; /* a futex, which a caught signal advances */
};

extern __thread struct signal_state signal_state;

/* Lets the handlers of the caught signals run. */
void signals_deliver(void);

static inline void signals_defer(void)
{
    atomic_signal_fence(memory_order_seq_cst);
    signal_state.depth++;
    atomic_signal_fence(memory_order_seq_cst);
}

static inline void signals_resume(void)
{
    atomic_signal_fence(memory_order_seq_cst);
    signal_state.depth--;
    atomic_signal_fence(memory_order_seq_cst);
    if (UNLIKELY(signal_state.caught) && signal_state.depth == 0)
        signals_deliver();
}

static inline bool signals_caught(void)
{
    return signal_state.caught != 0;
}

/* Whether a caught signal is one that `mask` lets through. A NULL mask lets all through. */
bool signals_caught_outside(const sigset_t *mask);

/* The same for the signals in `handled`. */
bool signals_handled_outside(const sigset_t *mask);

/* The signals that the program itself has blocked in this thread. */
uint64_t signals_own_mask(void);

/* Keeps signals_deliver() from unblocking these. */
void signals_keep_blocked(uint64_t mask);

/* Until this is called the program's handlers are installed as they are, and never put off. */
void signals_intercept(void);

/*
 * From now on an asynchronous signal that would end the process first runs `last_words`, and then
 * kills as it would have. Inside the library it is put off, and counts as one that `interrupts`.
 * `last_words` runs as a handler does, outside the library, and once. A second such signal may
 * interrupt its system calls, and leaves it a second to finish. Does nothing in process 1, and does
 * not pass to a child.
 */
void signals_before_death(void (*last_words)(void));

/* Undoes signals_intercept() and signals_before_death(), for good. */
void signals_withdraw(void);

/* Has `escort` call each handler, by `run`. A handler that jumps away does not return to it. */
typedef void escort_function(void (*run)(void *handler), void *handler);
void signals_set_escort(escort_function *escort);

/* Whether a handler is running, which may have interrupted malloc(). */
bool signals_in_handler(void);

/* sigaction() and the signal() family, as the program sees them. */
int signals_set_action(int number, const struct sigaction *action, struct sigaction *old);
sighandler_t signals_set_handler(sighandler_t (*real)(int, sighandler_t), int number,
                                 sighandler_t handler);

/* Raises SIGPIPE in this thread, the way a write to a broken connection does. */
void signals_raise_broken_pipe(void);

struct muting {
    bool was_blocked;
    bool was_pending;
};

/* A SIGPIPE that this thread causes between these two is dropped. */
struct muting signals_mute_broken_pipe(void);
void signals_unmute_broken_pipe(struct muting muting);

void signals_after_fork(void);
