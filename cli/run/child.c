#include "cli/run/child.h"

#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNALLED = 128,
};

void child_exec(char **argv)
{
    execvp(argv[0], argv);
    err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s", argv[0]);
}

/* A terminal signals the whole process group, but tells only the session's leader of a hang-up. */
static bool child_got_it_too(const siginfo_t *info)
{
    return info->si_code == SI_KERNEL && !(info->si_signo == SIGHUP && getsid(0) == getpid());
}

static int wait_passing_signals(pid_t child, const sigset_t *signals)
{
    for (;;) {
        siginfo_t info;
        int status;

        if (sigwaitinfo(signals, &info) < 0)
            continue;
        if (info.si_signo != SIGCHLD) {
            if (!child_got_it_too(&info) && info.si_pid != child)
                kill(child, info.si_signo);
        } else if (waitpid(child, &status, WNOHANG) == child) {
            return status;
        }
    }
}

int child_run(char **argv)
{
    /* While SIGCHLD is ignored, the kernel throws the status away. */
    const sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    sigset_t signals;
    sigset_t mask;

    sigfillset(&signals);
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    sigprocmask(SIG_BLOCK, &signals, &mask);

    const pid_t child = fork();

    if (child < 0) {
        warn("cannot run %s", argv[0]);
        return W_EXITCODE(EXIT_CANNOT_RUN, 0);
    }
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* the one signal that cannot be passed on by hand */
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &mask, NULL);
        child_exec(argv);
    }
    return wait_passing_signals(child, &signals);
}

void child_exit_alike(int status)
{
    sigset_t fatal;

    if (WIFEXITED(status))
        exit(WEXITSTATUS(status));
    prctl(PR_SET_DUMPABLE, 0); /* a second core file would overwrite the program's */
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    raise(WTERMSIG(status));
    exit(EXIT_SIGNALLED + WTERMSIG(status));
}
