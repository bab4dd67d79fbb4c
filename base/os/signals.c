#include "base/os/signals.h"

#include "base/os/death.h"
#include "base/os/disposition.h"
#include "base/os/signal_mask.h"
#include "base/sys.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <ucontext.h>

struct delivery {
    handler_function handler;
    int number;
    siginfo_t *info;
    void *context;
};

__thread struct signal_state signal_state;

static __thread uintptr_t handler_frame;
static escort_function *_Atomic handler_escort;
static void (*_Atomic last_words_of_process)(void);

static bool send_to_this_thread(int number, const siginfo_t *info)
{
    return sys_call(SYS_rt_tgsigqueueinfo, sys_getpid(), sys_gettid(), number, info) == 0;
}

/* Leaves the signal pending and blocked, so that the kernel delivers it again in full later. */
static bool put_off(int number, const siginfo_t *info, ucontext_t *context)
{
    const int saved_errno = errno;

    signal_mask_change(SIG_BLOCK, ALL_SIGNALS);
    if (!send_to_this_thread(number, info)) {
        errno = saved_errno;
        return false;
    }
    if (!sigismember(&context->uc_sigmask, number)) {
        sigaddset(&context->uc_sigmask, number);
        signal_state.blocked |= signal_bit(number);
    }
    signal_state.caught |= signal_bit(number);
    if (signal_state.tripwire)
        *signal_state.tripwire = INT_MAX;
    if (signal_state.pulse)
        atomic_fetch_add(signal_state.pulse, 1);
    return true;
}

static void unblock_on_return(ucontext_t *context, uint64_t signals)
{
    for (; signals != 0; signals &= signals - 1)
        sigdelset(&context->uc_sigmask, __builtin_ctzll(signals) + 1);
}

/* The kernel too passes all three arguments to either kind of handler. */
static void run_handler(void *argument)
{
    const struct delivery *delivery = argument;

    delivery->handler(delivery->number, delivery->info, delivery->context);
}

void signals_set_escort(escort_function *escort)
{
    handler_escort = escort;
}

static void deliver(struct delivery delivery)
{
    const uintptr_t outer = handler_frame;
    const uint64_t blocked = signal_state.blocked;

    handler_frame = (uintptr_t)__builtin_frame_address(0);
    if (handler_escort && signal_state.depth == 0)
        handler_escort(run_handler, &delivery);
    else
        run_handler(&delivery);
    handler_frame = outer;
    signal_state.handled |= signal_bit(delivery.number);
    /* The handler came just before signals_deliver(), and a call that it made has done that job. */
    unblock_on_return(delivery.context, blocked & ~signal_state.blocked);
}

static void trampoline(int number, siginfo_t *info, void *context)
{
    if (signal_state.depth == 0 || !put_off(number, info, context))
        deliver((struct delivery){disposition_take_handler(number), number, info, context});
    else if (!disposition_keep_handler(number))
        signal_state.interrupts = true;
}

static void speak_and_die(int number, siginfo_t *info, void *context)
{
    const ucontext_t *interrupted = context;
    uint64_t blocked;

    (void)info;
    memcpy(&blocked, &interrupted->uc_sigmask, sizeof blocked);
    /* No handler of the program's may run any more, but a second deadly signal must get through. */
    signal_mask_change(SIG_UNBLOCK, (disposition_guarded() & ~blocked) | signal_bit(number));
    last_words_of_process();
    death_now(number);
}

/* Runs with every signal blocked. */
static void guard(int number, siginfo_t *info, void *context)
{
    const bool is_own = disposition_is_guarding();

    if (is_own && death_is_on_this_thread())
        death_hasten();
    else if (is_own && signal_state.depth > 0 && put_off(number, info, context))
        signal_state.interrupts = true;
    else if (!is_own || signal_state.depth > 0)
        death_now(number);
    else if (death_begin(number))
        deliver((struct delivery){speak_and_die, number, info, context});
    else
        death_await();
}

bool signals_in_handler(void)
{
    /* A handler may have left by longjmp(). */
    if ((uintptr_t)__builtin_frame_address(0) > handler_frame)
        handler_frame = 0;
    return handler_frame != 0;
}

void signals_deliver(void)
{
    const int saved_errno = errno;

    signal_state.caught = 0;
    signal_state.interrupts = false;
    signal_mask_change(SIG_UNBLOCK,
                       __atomic_exchange_n(&signal_state.blocked, 0, __ATOMIC_RELAXED));
    errno = saved_errno;
}

uint64_t signals_own_mask(void)
{
    uint64_t mask = 0;

    sys_call(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof mask);
    return mask & ~signal_state.blocked;
}

void signals_keep_blocked(uint64_t mask)
{
    __atomic_fetch_and(&signal_state.blocked, ~mask, __ATOMIC_RELAXED);
}

static bool any_outside(uint64_t signals, const sigset_t *mask)
{
    for (; signals != 0; signals &= signals - 1)
        if (!mask || !sigismember(mask, __builtin_ctzll(signals) + 1))
            return true;
    return false;
}

bool signals_caught_outside(const sigset_t *mask)
{
    return any_outside(signal_state.caught, mask);
}

bool signals_handled_outside(const sigset_t *mask)
{
    return any_outside(signal_state.handled, mask);
}

void signals_raise_broken_pipe(void)
{
    siginfo_t info = {.si_signo = SIGPIPE, .si_code = SI_USER};

    info.si_pid = sys_getpid();
    info.si_uid = sys_getuid();
    send_to_this_thread(SIGPIPE, &info);
}

struct muting signals_mute_broken_pipe(void)
{
    const uint64_t only = signal_bit(SIGPIPE);
    uint64_t mask = 0;
    uint64_t pending = 0;

    sys_call(SYS_rt_sigprocmask, SIG_BLOCK, &only, &mask, sizeof only);
    if (mask & only)
        sys_call(SYS_rt_sigpending, &pending, sizeof pending);
    return (struct muting){.was_blocked = mask & only, .was_pending = pending & only};
}

void signals_unmute_broken_pipe(struct muting muting)
{
    const uint64_t only = signal_bit(SIGPIPE);
    const struct timespec at_once = {0};
    const int saved_errno = errno;

    if (!muting.was_pending)
        sys_call(SYS_rt_sigtimedwait, &only, NULL, &at_once, sizeof only);
    if (!muting.was_blocked)
        signal_mask_change(SIG_UNBLOCK, only);
    errno = saved_errno;
}

void signals_intercept(void)
{
    disposition_intercept(trampoline);
}

void signals_before_death(void (*last_words)(void))
{
    last_words_of_process = last_words;
    /* The trampoline brings the guard back after SA_RESETHAND. */
    signals_intercept();
    disposition_guard(guard);
}

void signals_withdraw(void)
{
    disposition_withdraw();
}

int signals_set_action(int number, const struct sigaction *action, struct sigaction *old)
{
    return disposition_set_action(number, action, old);
}

sighandler_t signals_set_handler(sighandler_t (*real)(int, sighandler_t), int number,
                                 sighandler_t handler)
{
    return disposition_set_handler(real, number, handler);
}

void signals_after_fork(void)
{
    disposition_after_fork();
    death_after_fork();
}
