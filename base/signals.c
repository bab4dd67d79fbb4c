#include "base/signals.h"

#include "base/lock.h"
#include "base/real.h"
#include "base/self.h"
#include "base/sys.h"

#include <errno.h>
#include <limits.h>
#include <ucontext.h>

typedef void (*handler_function)(int number, siginfo_t *info, void *context);

/* What the program installed, where the kernel holds the trampoline. */
struct installed {
    _Atomic handler_function handler;
    bool info_added; /* SA_SIGINFO is the trampoline's wish and not the program's */
};

struct delivery {
    int number;
    siginfo_t *info;
    void *context;
};

__thread struct signal_state signal_state;

static __thread uintptr_t handler_frame;
static struct installed installed[_NSIG];
static struct lock installed_lock;
static __thread bool holds_installed;
static _Atomic bool intercepting;
static _Atomic bool withdrawn;
static escort_function *_Atomic handler_escort;

static uint64_t bit_of(int number)
{
    return UINT64_C(1) << (number - 1);
}

static bool can_be_put_off(int number)
{
    const uint64_t synchronous = bit_of(SIGSEGV) | bit_of(SIGBUS) | bit_of(SIGFPE) |
                                 bit_of(SIGILL) | bit_of(SIGTRAP) | bit_of(SIGSYS) |
                                 bit_of(SIGABRT);

    return number > 0 && number < _NSIG && !(synchronous & bit_of(number));
}

static void change_mask(int how, uint64_t signals)
{
    sys_call(SYS_rt_sigprocmask, how, &signals, NULL, sizeof signals);
}

static bool send_to_this_thread(int number, const siginfo_t *info)
{
    return sys_call(SYS_rt_tgsigqueueinfo, sys_getpid(), sys_gettid(), number, info) == 0;
}

static void trampoline(int number, siginfo_t *info, void *context);

/* Leaves the signal pending and blocked, so that the kernel delivers it again in full later. */
static bool put_off(int number, const siginfo_t *info, ucontext_t *context)
{
    struct sigaction action;

    change_mask(SIG_BLOCK, ~UINT64_C(0));
    if (REAL(sigaction)(number, NULL, &action) != 0 || !send_to_this_thread(number, info))
        return false;
    if ((action.sa_flags & SA_RESETHAND) && action.sa_handler == SIG_DFL) {
        action.sa_sigaction = trampoline;
        REAL(sigaction)(number, &action, NULL);
    }
    if (!sigismember(&context->uc_sigmask, number)) {
        sigaddset(&context->uc_sigmask, number);
        signal_state.blocked |= bit_of(number);
    }
    signal_state.caught |= bit_of(number);
    if (!(action.sa_flags & SA_RESTART))
        signal_state.interrupts = true;
    if (signal_state.tripwire)
        *signal_state.tripwire = INT_MAX;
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

    installed[delivery->number].handler(delivery->number, delivery->info, delivery->context);
}

void signals_set_escort(escort_function *escort)
{
    handler_escort = escort;
}

static void trampoline(int number, siginfo_t *info, void *context)
{
    if (signal_state.depth > 0) {
        const int saved_errno = errno;
        const bool waits = put_off(number, info, context);

        errno = saved_errno;
        if (waits)
            return;
    }
    struct delivery delivery = {number, info, context};
    const uintptr_t outer = handler_frame;
    const uint64_t blocked = signal_state.blocked;

    handler_frame = (uintptr_t)__builtin_frame_address(0);
    if (handler_escort && signal_state.depth == 0)
        handler_escort(run_handler, &delivery);
    else
        run_handler(&delivery);
    handler_frame = outer;
    /* The handler came just before signals_deliver(), and a call that it made has done that job. */
    unblock_on_return(context, blocked & ~signal_state.blocked);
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
    change_mask(SIG_UNBLOCK, __atomic_exchange_n(&signal_state.blocked, 0, __ATOMIC_RELAXED));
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

bool signals_caught_outside(const sigset_t *mask)
{
    for (int number = 1; signal_state.caught && number < _NSIG; number++)
        if ((signal_state.caught & bit_of(number)) && !(mask && sigismember(mask, number)))
            return true;
    return false;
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
    const uint64_t only = bit_of(SIGPIPE);
    uint64_t mask = 0;
    uint64_t pending = 0;

    sys_call(SYS_rt_sigprocmask, SIG_BLOCK, &only, &mask, sizeof only);
    if (mask & only)
        sys_call(SYS_rt_sigpending, &pending, sizeof pending);
    return (struct muting){.was_blocked = mask & only, .was_pending = pending & only};
}

void signals_unmute_broken_pipe(struct muting muting)
{
    const uint64_t only = bit_of(SIGPIPE);
    const struct timespec at_once = {0};
    const int saved_errno = errno;

    if (!muting.was_pending)
        sys_call(SYS_rt_sigtimedwait, &only, NULL, &at_once, sizeof only);
    if (!muting.was_blocked)
        change_mask(SIG_UNBLOCK, only);
    errno = saved_errno;
}

/* A handler may itself call sigaction(), so the lock is held with signals blocked. */
static void lock_installed(sigset_t *old_mask)
{
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, old_mask);
    lock_take(&installed_lock);
    holds_installed = true;
}

static void unlock_installed(const sigset_t *old_mask)
{
    holds_installed = false;
    lock_release(&installed_lock);
    pthread_sigmask(SIG_SETMASK, old_mask, NULL);
}

static bool needs_trampoline(const struct sigaction *action)
{
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
           action->sa_sigaction != trampoline;
}

/* Puts the trampoline in front of whatever handler the kernel now holds. */
static void wrap(int number)
{
    struct sigaction action;

    if (!can_be_put_off(number) || REAL(sigaction)(number, NULL, &action) != 0 ||
        action.sa_sigaction == trampoline)
        return;
    installed[number].info_added = needs_trampoline(&action) && !(action.sa_flags & SA_SIGINFO);
    if (!needs_trampoline(&action))
        return;
    installed[number].handler = action.sa_sigaction;
    action.sa_sigaction = trampoline;
    action.sa_flags |= SA_SIGINFO;
    REAL(sigaction)(number, &action, NULL);
}

static void unwrap(int number, struct sigaction *action)
{
    const bool was_reset = (action->sa_flags & SA_RESETHAND) && action->sa_handler == SIG_DFL;

    if (action->sa_sigaction != trampoline && !was_reset)
        return;
    if (!was_reset)
        action->sa_sigaction = installed[number].handler;
    if (installed[number].info_added)
        action->sa_flags &= ~SA_SIGINFO;
}

void signals_intercept(void)
{
    const int saved_errno = errno;
    sigset_t old_mask;

    if (intercepting || withdrawn)
        return;
    lock_installed(&old_mask);
    for (int number = 1; number < _NSIG; number++)
        wrap(number);
    intercepting = true;
    unlock_installed(&old_mask);
    errno = saved_errno;
}

void signals_withdraw(void)
{
    struct sigaction action;
    sigset_t old_mask;

    lock_installed(&old_mask);
    for (int number = 1; number < _NSIG && intercepting; number++) {
        if (can_be_put_off(number) && REAL(sigaction)(number, NULL, &action) == 0 &&
            action.sa_sigaction == trampoline) {
            unwrap(number, &action);
            REAL(sigaction)(number, &action, NULL);
        }
    }
    withdrawn = true;
    unlock_installed(&old_mask);
}

/* Installs with the trampoline in one step, so that no signal finds the handler without it. */
static int install(int number, struct sigaction action, struct sigaction *old)
{
    if (REAL(sigaction)(number, NULL, old) != 0)
        return -1;
    unwrap(number, old);
    if (!intercepting || self_is_borrowed())
        return REAL(sigaction)(number, &action, NULL);

    installed[number].info_added = needs_trampoline(&action) && !(action.sa_flags & SA_SIGINFO);
    if (needs_trampoline(&action)) {
        installed[number].handler = action.sa_sigaction;
        action.sa_sigaction = trampoline;
        action.sa_flags |= SA_SIGINFO;
    }
    return REAL(sigaction)(number, &action, NULL);
}

int signals_set_action(int number, const struct sigaction *action, struct sigaction *old)
{
    struct sigaction previous;
    sigset_t old_mask;
    int result;

    /* Another library's signal(), such as TSan's, may come back here. */
    if (withdrawn || holds_installed || !can_be_put_off(number))
        return REAL(sigaction)(number, action, old);
    lock_installed(&old_mask);
    if (action) {
        result = install(number, *action, &previous);
    } else {
        result = REAL(sigaction)(number, NULL, &previous);
        if (result == 0)
            unwrap(number, &previous);
    }
    unlock_installed(&old_mask);
    if (result == 0 && old)
        *old = previous;
    return result;
}

sighandler_t signals_set_handler(sighandler_t (*real)(int, sighandler_t), int number,
                                 sighandler_t handler)
{
    sigset_t old_mask;

    if (withdrawn || !can_be_put_off(number))
        return real(number, handler);
    lock_installed(&old_mask);
    struct sigaction old = {.sa_handler = real(number, handler)};
    unwrap(number, &old);
    if (old.sa_handler != SIG_ERR && intercepting && !self_is_borrowed())
        wrap(number);
    unlock_installed(&old_mask);
    return old.sa_handler;
}

void signals_after_fork(void)
{
    installed_lock = (struct lock){0};
}
