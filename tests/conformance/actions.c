/* The program's signal actions stay exactly its own. */
#include "tests/conformance/conformance.h"

#include <setjmp.h>

/* libc adds SA_RESTORER, which its headers do not name. */
#define OWN_FLAGS (SA_RESTART | SA_SIGINFO | SA_NODEFER | SA_RESETHAND | SA_ONSTACK)

static siginfo_t last_info;
static sigset_t mask_in_handler;
static sigjmp_buf way_out;

static void note_info(int number, siginfo_t *info, void *context)
{
    CHECK(context != NULL);
    last_info = *info;
    pthread_sigmask(SIG_BLOCK, NULL, &mask_in_handler);
    count_signal(number);
}

static struct sigaction action_of(int number)
{
    struct sigaction action;

    MUST(sigaction(number, NULL, &action));
    return action;
}

CASE(old_actions_are_exact, SIGNALS)
{
    static const int flag_sets[] = {0, SA_RESTART, SA_SIGINFO, SA_NODEFER | SA_ONSTACK, OWN_FLAGS};
    struct sigaction previous = action_of(SIGUSR1);

    CHECK(previous.sa_handler == SIG_DFL);
    warm_pair();
    for (size_t i = 0; i < COUNT_OF(flag_sets); i++) {
        struct sigaction action = {.sa_handler = count_signal, .sa_flags = flag_sets[i]};
        struct sigaction swapped;

        if (action.sa_flags & SA_SIGINFO)
            action.sa_sigaction = note_info;
        sigaddset(&action.sa_mask, SIGRTMIN + (int)i);
        swapped = action;
        MUST(sigaction(SIGUSR1, &action, &swapped));
        CHECK(swapped.sa_handler == previous.sa_handler);
        EQUAL(swapped.sa_flags, previous.sa_flags);
        previous = action_of(SIGUSR1);
        CHECK(previous.sa_handler == action.sa_handler);
        EQUAL(previous.sa_flags & OWN_FLAGS, (unsigned)action.sa_flags);
        for (int number = 1; number < NSIG; number++)
            EQUAL(sigismember(&previous.sa_mask, number), sigismember(&action.sa_mask, number));
    }
}

CASE(signal_and_sigaction_agree, SIGNALS)
{
    warm_pair();
    handle(SIGUSR1, count_signal, 0);
    CHECK(signal(SIGUSR1, SIG_IGN) == count_signal);
    CHECK(signal(SIGUSR1, count_signal) == SIG_IGN);
    CHECK(action_of(SIGUSR1).sa_handler == count_signal);
    EQUAL(action_of(SIGUSR1).sa_flags & OWN_FLAGS, SA_RESTART);
    CHECK(sysv_signal(SIGUSR1, count_signal) == count_signal);
    MUST(raise(SIGUSR1));
    EQUAL(handled, 1);
    CHECK(action_of(SIGUSR1).sa_handler == SIG_DFL);
}

sighandler_t obsolete_sigset(int number, sighandler_t handler) __asm__("sigset");

CASE(sigset_installs_and_holds, SIGNALS | THREADS)
{
    const struct pair p = warm_pair();

    CHECK(obsolete_sigset(SIGUSR1, count_signal) == SIG_DFL);

    struct call *call = blocked_call(read_once, p.near, 1);

    interrupt(call);
    FAILS(join_call(call), EINTR);
    CHECK(obsolete_sigset(SIGUSR1, SIG_HOLD) == count_signal);
    MUST(raise(SIGUSR1));
    EQUAL(handled, 1);
    CHECK(obsolete_sigset(SIGUSR1, count_signal) == SIG_HOLD);
    EQUAL(handled, 2);
    CHECK(obsolete_sigset(SIGKILL, count_signal) == SIG_ERR && errno == EINVAL);
}

CASE(bad_actions_are_refused, SIGNALS)
{
    const struct sigaction action = {.sa_handler = count_signal};

    warm_pair();
    FAILS(sigaction(SIGKILL, &action, NULL), EINVAL);
    FAILS(sigaction(0, &action, NULL), EINVAL);
    FAILS(sigaction(NSIG, &action, NULL), EINVAL);
    FAILS(sigaction(-1, NULL, NULL), EINVAL);
    CHECK(signal(SIGSTOP, count_signal) == SIG_ERR);
    CHECK(action_of(SIGKILL).sa_handler == SIG_DFL);
}

CASE(handler_gets_its_information_and_mask, SIGNALS)
{
    const struct pair p = warm_pair();
    struct sigaction action = {.sa_sigaction = note_info, .sa_flags = SA_SIGINFO | SA_RESETHAND};
    struct call *call = blocked_call(read_once, p.near, 1);

    sigaddset(&action.sa_mask, SIGUSR2);
    MUST(sigaction(SIGRTMIN, &action, NULL));
    EQUAL(pthread_sigqueue(call->thread, SIGRTMIN, (union sigval){.sival_int = 42}), 0);
    FAILS(join_call(call), EINTR);
    EQUAL(handled, 1);
    EQUAL(last_info.si_code, SI_QUEUE);
    EQUAL(last_info.si_value.sival_int, 42);
    CHECK(sigismember(&mask_in_handler, SIGUSR2) && sigismember(&mask_in_handler, SIGRTMIN));
    CHECK(!sigismember(&mask_in_handler, SIGTERM));
    CHECK(action_of(SIGRTMIN).sa_handler == SIG_DFL);
}

CASE(shunt_has_no_signal_of_its_own, SIGNALS)
{
    struct sigaction before[NSIG] = {0};
    struct sigaction after;
    sigset_t mask;

    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    warm_pair();
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &after) == 0)
            CHECK(after.sa_handler == before[number].sa_handler && !sigismember(&mask, number));
}

static void jump_out(int number)
{
    siglongjmp(way_out, number);
}

CASE(fault_is_delivered_at_once, SIGNALS)
{
    const struct pair p = warm_pair();
    volatile char *const page = map_buffer(1);

    MUST(mprotect((void *)page, 1, PROT_NONE));
    handle(SIGSEGV, jump_out, 0);
    if (!sigsetjmp(way_out, 1)) {
        *page = 1;
        FAIL("no fault");
    }
    exchange(p);
}
