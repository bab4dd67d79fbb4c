#include "base/os/disposition.h"

#include "base/lock.h"
#include "base/os/self.h"
#include "base/os/signal_mask.h"
#include "base/real.h"

#include <errno.h>
#include <string.h>

/* What the program installed, where the kernel holds the trampoline or the guard. */
struct installed {
    _Atomic handler_function handler;
    _Atomic bool resets; /* the handler has SA_RESETHAND */
    bool info_added;     /* SA_SIGINFO is the trampoline's wish and not the program's */
    int default_flags;   /* of the SIG_DFL that the guard stands for */
    uint64_t default_mask;
};

static struct installed installed[_NSIG];
static struct lock installed_lock;
static __thread bool holds_installed;
static _Atomic handler_function trampoline;
static _Atomic handler_function guard;
static _Atomic pid_t guarded_process;
static _Atomic bool intercepting;
static _Atomic bool withdrawn;

static bool is_asynchronous(int number)
{
    const uint64_t synchronous = signal_bit(SIGSEGV) | signal_bit(SIGBUS) | signal_bit(SIGFPE) |
                                 signal_bit(SIGILL) | signal_bit(SIGTRAP) | signal_bit(SIGSYS) |
                                 signal_bit(SIGABRT);

    return number > 0 && number < _NSIG && !(synchronous & signal_bit(number));
}

static bool can_be_guarded(int number)
{
    const uint64_t harmless = signal_bit(SIGCHLD) | signal_bit(SIGCONT) | signal_bit(SIGURG) |
                              signal_bit(SIGWINCH) | signal_bit(SIGSTOP) | signal_bit(SIGTSTP) |
                              signal_bit(SIGTTIN) | signal_bit(SIGTTOU);

    return is_asynchronous(number) && number != SIGKILL && !(harmless & signal_bit(number));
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

static bool holds(const struct sigaction *action, handler_function function)
{
    return function && action->sa_sigaction == function;
}

static bool was_reset(const struct sigaction *action)
{
    return (action->sa_flags & SA_RESETHAND) && action->sa_handler == SIG_DFL;
}

bool disposition_is_guarding(void)
{
    return guarded_process != 0 && guarded_process == sys_getpid();
}

/* Without SA_RESTART, so that a signal that is put off ends a wait in the kernel. */
static int install_guard(int number, const struct sigaction *in_place_of)
{
    struct sigaction action = {.sa_sigaction = guard,
                               .sa_flags = SA_SIGINFO | (in_place_of->sa_flags & SA_ONSTACK)};

    installed[number].default_flags = in_place_of->sa_flags;
    memcpy(&installed[number].default_mask, &in_place_of->sa_mask, sizeof(uint64_t));
    sigfillset(&action.sa_mask);
    return REAL(sigaction)(number, &action, NULL);
}

/* libc and the kernel edit flags and mask, so they see these first, with the guard in place. */
static int install_guarded_default(int number, struct sigaction action)
{
    const int unwanted = SA_SIGINFO & ~action.sa_flags;

    action.sa_sigaction = guard;
    action.sa_flags |= SA_SIGINFO;
    if (REAL(sigaction)(number, &action, NULL) != 0 || REAL(sigaction)(number, NULL, &action) != 0)
        return -1;
    action.sa_flags &= ~unwanted;
    return install_guard(number, &action);
}

static void guard_if_default(int number)
{
    struct sigaction action;

    if (can_be_guarded(number) && REAL(sigaction)(number, NULL, &action) == 0 &&
        action.sa_handler == SIG_DFL)
        install_guard(number, &action);
}

static void hide_guard(int number, struct sigaction *action)
{
    if (!holds(action, guard))
        return;
    action->sa_handler = SIG_DFL;
    action->sa_flags = installed[number].default_flags;
    sigemptyset(&action->sa_mask);
    memcpy(&action->sa_mask, &installed[number].default_mask, sizeof(uint64_t));
}

/* Turns what the kernel holds into what the program installed. */
static void unwrap(int number, struct sigaction *action)
{
    hide_guard(number, action);
    if (holds(action, trampoline))
        action->sa_sigaction = installed[number].handler;
    else if (!was_reset(action))
        return;
    if (installed[number].info_added)
        action->sa_flags &= ~SA_SIGINFO;
}

/* The other way round. Returns whether `action` has changed. */
static bool wrap(int number, struct sigaction *action)
{
    const bool is_handler = action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
                            !holds(action, trampoline) && !holds(action, guard);

    installed[number].info_added = is_handler && !(action->sa_flags & SA_SIGINFO);
    if (!is_handler)
        return false;
    installed[number].handler = action->sa_sigaction;
    installed[number].resets = action->sa_flags & SA_RESETHAND;
    action->sa_sigaction = trampoline;
    action->sa_flags |= SA_SIGINFO;
    return true;
}

/* Puts the trampoline in front of whatever handler the kernel now holds. */
static void wrap_in_kernel(int number)
{
    struct sigaction action;

    if (is_asynchronous(number) && REAL(sigaction)(number, NULL, &action) == 0 &&
        !holds(&action, trampoline) && wrap(number, &action))
        REAL(sigaction)(number, &action, NULL);
}

static void remove_from_kernel(handler_function function)
{
    struct sigaction action;

    for (int number = 1; number < _NSIG; number++) {
        if (is_asynchronous(number) && REAL(sigaction)(number, NULL, &action) == 0 &&
            holds(&action, function)) {
            unwrap(number, &action);
            REAL(sigaction)(number, &action, NULL);
        }
    }
}

void disposition_intercept(handler_function new_trampoline)
{
    const int saved_errno = errno;
    sigset_t old_mask;

    if (intercepting || withdrawn)
        return;
    lock_installed(&old_mask);
    trampoline = new_trampoline;
    for (int number = 1; number < _NSIG; number++)
        wrap_in_kernel(number);
    intercepting = true;
    unlock_installed(&old_mask);
    errno = saved_errno;
}

void disposition_guard(handler_function new_guard)
{
    const int saved_errno = errno;
    sigset_t old_mask;

    /* Process 1 is not sent a signal for which it has no handler. */
    if (guarded_process != 0 || sys_getpid() == 1 || self_is_borrowed())
        return;
    lock_installed(&old_mask);
    if (!withdrawn) {
        guard = new_guard;
        guarded_process = sys_getpid();
        for (int number = 1; number < _NSIG; number++)
            guard_if_default(number);
    }
    unlock_installed(&old_mask);
    errno = saved_errno;
}

static void stop_guarding(void)
{
    if (guarded_process != 0)
        remove_from_kernel(guard);
    guarded_process = 0;
}

void disposition_withdraw(void)
{
    sigset_t old_mask;

    lock_installed(&old_mask);
    stop_guarding();
    if (intercepting)
        remove_from_kernel(trampoline);
    withdrawn = true;
    unlock_installed(&old_mask);
}

void disposition_after_fork(void)
{
    installed_lock = (struct lock){0};
    stop_guarding();
}

uint64_t disposition_guarded(void)
{
    struct sigaction action;
    uint64_t guarded = 0;

    for (int number = 1; number < _NSIG; number++)
        if (REAL(sigaction)(number, NULL, &action) == 0 && holds(&action, guard))
            guarded |= signal_bit(number);
    return guarded;
}

handler_function disposition_take_handler(int number)
{
    const handler_function handler = installed[number].handler;
    sigset_t old_mask;

    if (installed[number].resets && !holds_installed && disposition_is_guarding()) {
        lock_installed(&old_mask);
        if (guarded_process != 0)
            guard_if_default(number);
        unlock_installed(&old_mask);
    }
    return handler;
}

bool disposition_keep_handler(int number)
{
    struct sigaction action;

    if (REAL(sigaction)(number, NULL, &action) != 0)
        return false;
    hide_guard(number, &action);
    if (was_reset(&action)) {
        action.sa_sigaction = trampoline;
        REAL(sigaction)(number, &action, NULL);
    }
    return action.sa_flags & SA_RESTART;
}

/* Installs with the trampoline in one step, so that no signal finds the handler without it. */
static int install(int number, struct sigaction action)
{
    if (!intercepting || self_is_borrowed())
        return REAL(sigaction)(number, &action, NULL);
    wrap(number, &action);
    if (action.sa_handler == SIG_DFL && can_be_guarded(number) && disposition_is_guarding())
        return install_guarded_default(number, action);
    return REAL(sigaction)(number, &action, NULL);
}

int disposition_set_action(int number, const struct sigaction *action, struct sigaction *old)
{
    struct sigaction previous;
    sigset_t old_mask;

    /* Another library's signal(), such as TSan's, may come back here. */
    if (withdrawn || holds_installed || !is_asynchronous(number))
        return REAL(sigaction)(number, action, old);
    lock_installed(&old_mask);

    int result = REAL(sigaction)(number, NULL, &previous);

    if (result == 0)
        unwrap(number, &previous);
    if (result == 0 && action)
        result = install(number, *action);
    unlock_installed(&old_mask);
    if (result == 0 && old)
        *old = previous;
    return result;
}

sighandler_t disposition_set_handler(sighandler_t (*real)(int, sighandler_t), int number,
                                     sighandler_t handler)
{
    sigset_t old_mask;

    if (withdrawn || !is_asynchronous(number))
        return real(number, handler);
    lock_installed(&old_mask);

    struct sigaction old = {.sa_handler = real(number, handler)};

    unwrap(number, &old);
    if (old.sa_handler != SIG_ERR && intercepting && !self_is_borrowed()) {
        wrap_in_kernel(number);
        if (disposition_is_guarding())
            guard_if_default(number);
    }
    unlock_installed(&old_mask);
    return old.sa_handler;
}
