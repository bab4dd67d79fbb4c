#include "base/os/death.h"

#include "base/os/signal_mask.h"
#include "base/real.h"

#include <errno.h>
#include <stdatomic.h>
#include <time.h>

/* One signal often comes twice, to the process and to its group, so the second does not kill. */
#define GRACE_SECONDS 1

static _Atomic int cause;
static __thread bool began_here;

static void restore_default(int number)
{
    const struct sigaction action = {.sa_handler = SIG_DFL};

    REAL(sigaction)(number, &action, NULL);
}

void death_now(int number)
{
    restore_default(number);
    signal_mask_change(SIG_UNBLOCK, signal_bit(number));
    /* A full queue refuses a real-time signal to a thread, but never one from kill(). */
    if (sys_tgkill(sys_getpid(), sys_gettid(), number) != 0)
        sys_kill(sys_getpid(), number);
}

bool death_begin(int number)
{
    int none = 0;

    began_here = atomic_compare_exchange_strong(&cause, &none, number);
    return began_here;
}

bool death_is_on_this_thread(void)
{
    return began_here;
}

void death_hasten(void)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = cause};
    const struct itimerspec grace = {.it_value.tv_sec = GRACE_SECONDS};
    const int saved_errno = errno;
    int timer;

    restore_default(cause);
    if (sys_call(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0 ||
        sys_call(SYS_timer_settime, timer, 0, &grace, NULL) != 0)
        death_now(cause);
    errno = saved_errno;
}

void death_await(void)
{
    struct timespec left = {.tv_sec = GRACE_SECONDS};

    while (sys_call(SYS_nanosleep, &left, &left) != 0 && errno == EINTR)
        continue;
    death_now(cause);
}

void death_after_fork(void)
{
    cause = 0;
    began_here = false;
}
