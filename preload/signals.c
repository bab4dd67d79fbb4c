/* The calls that install signal handlers. */
#include "base/os/signals.h"
#include "preload/export.h"

sighandler_t bsd_signal(int number, sighandler_t handler) __THROW;

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    return signals_set_action(number, action, old);
}

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
    return signals_set_handler(REAL(signal), number, handler);
}

EXPORT_ALIAS(bsd_signal, signal);
EXPORT_ALIAS(ssignal, signal);

EXPORT sighandler_t sysv_signal(int number, sighandler_t handler)
{
    return signals_set_handler(REAL(sysv_signal), number, handler);
}

/* What signal() becomes in a program built for strict ISO C. */
EXPORT_ALIAS(__sysv_signal, sysv_signal);

EXPORT sighandler_t sigset(int number, sighandler_t handler)
{
    const struct sigaction action = {.sa_handler = handler};
    const bool holds = handler == SIG_HOLD;
    struct sigaction old;
    sigset_t only;
    sigset_t old_mask;

    sigemptyset(&only);
    if (sigaddset(&only, number) != 0 ||
        signals_set_action(number, holds ? NULL : &action, &old) != 0 ||
        sigprocmask(holds ? SIG_BLOCK : SIG_UNBLOCK, &only, &old_mask) != 0)
        return SIG_ERR;
    return sigismember(&old_mask, number) ? SIG_HOLD : old.sa_handler;
}
