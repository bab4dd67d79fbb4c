/* signals_before_death(). Each scene runs in a child, which tells what it did through a pipe. */
#include "base/os/self.h"
#include "base/os/signals.h"
#include "base/real.h"
#include "tests/unit/unit.h"

#include <sys/time.h>
#include <sys/wait.h>

#define PATIENCE_MS 10000

static int diary;
static int chosen;
static void (*while_speaking)(void);

static void tell(char letter)
{
    if (write(diary, &letter, 1) != 1)
        _exit(3);
}

static void require(bool holds)
{
    if (!holds)
        tell('!');
}

static void last_words(void)
{
    require(signals_in_handler() && signal_state.depth == 0);
    if (while_speaking)
        while_speaking();
    tell('w');
}

static void play(void (*scene)(void))
{
    const struct rlimit no_core = {0};
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < _NSIG; number++)
        signal(number, SIG_DFL);
    setrlimit(RLIMIT_CORE, &no_core);
    self_adopt();
    signals_before_death(last_words);
    signals_before_death(last_words);
    scene();
    _exit(0);
}

/* `killer` is 0 for a scene that must come to its end. */
static void expect(void (*scene)(void), const char *story, int killer)
{
    char told[16] = "";
    int ends[2];
    int status;

    CU_ASSERT_FATAL(pipe(ends) == 0);
    diary = ends[1];

    const pid_t child = fork();

    if (child == 0)
        play(scene);
    close(ends[1]);
    if (poll(&(struct pollfd){.fd = ends[0]}, 1, PATIENCE_MS) != 1)
        kill(child, SIGKILL);
    CU_ASSERT(waitpid(child, &status, 0) == child && read(ends[0], told, sizeof told - 1) >= 0);
    CU_ASSERT_STRING_EQUAL(told, story);
    CU_ASSERT(killer ? WIFSIGNALED(status) && WTERMSIG(status) == killer : status == 0);
    close(ends[0]);
}

static void send_chosen(void)
{
    kill(getpid(), chosen);
}

static void expect_of(int number, const char *story, int killer)
{
    chosen = number;
    expect(send_chosen, story, killer);
}

static void deadly_signals_kill_after_the_last_words(void)
{
    const int deadly[] = {SIGTERM, SIGINT,  SIGHUP, SIGQUIT, SIGPIPE,   SIGALRM,  SIGUSR1, SIGUSR2,
                          SIGXCPU, SIGXFSZ, SIGIO,  SIGPROF, SIGVTALRM, SIGRTMIN, SIGRTMAX};

    for (size_t i = 0; i < COUNT_OF(deadly); i++)
        expect_of(deadly[i], "w", deadly[i]);
}

static void other_signals_are_left_alone(void)
{
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT};
    const int harmless[] = {SIGCHLD, SIGCONT, SIGURG, SIGWINCH};

    for (size_t i = 0; i < COUNT_OF(faults); i++)
        expect_of(faults[i], "", faults[i]);
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        expect_of(harmless[i], "", 0);
}

static void wait_inside(void)
{
    const struct itimerval soon = {.it_value.tv_usec = 20000, .it_interval.tv_usec = 20000};
    int ends[2];
    char byte;

    signals_set_handler(signal, SIGALRM, SIG_DFL);
    require(pipe(ends) == 0);
    signals_defer();
    setitimer(ITIMER_REAL, &soon, NULL);
    require(signals_caught() || (read(ends[0], &byte, 1) == -1 && errno == EINTR));
    require(signals_caught() && signal_state.interrupts);
    tell('i');
    signals_resume();
}

static void inside_the_library_it_ends_the_wait_and_is_put_off(void)
{
    expect(wait_inside, "iw", SIGALRM);
}

static void compare_with_an_unguarded_signal(void)
{
    struct sigaction action = {.sa_handler = SIG_DFL, .sa_flags = SA_RESTART | SA_RESETHAND};
    struct sigaction guarded;
    struct sigaction plain;

    sigaddset(&action.sa_mask, SIGUSR2);
    sigaddset(&action.sa_mask, SIGKILL);
    for (int turn = 0; turn < 2; turn++) {
        signals_set_action(SIGTERM, &action, &guarded);
        sigaction(SIGURG, &action, &plain);
        require(guarded.sa_handler == SIG_DFL && guarded.sa_flags == plain.sa_flags);
        require(sigismember(&guarded.sa_mask, SIGUSR2) == turn);
        require(!sigismember(&guarded.sa_mask, SIGKILL) && !sigismember(&guarded.sa_mask, SIGINT));
    }
    require(signals_set_handler(signal, SIGINT, SIG_IGN) == SIG_DFL);
    raise(SIGINT);
    raise(SIGTERM);
}

static void the_program_sees_its_own_default(void)
{
    expect(compare_with_an_unguarded_signal, "w", SIGTERM);
}

static void restore_and_raise(int number)
{
    tell('h');
    signals_set_handler(signal, number, SIG_DFL);
    raise(number);
}

static void handle_then_default(void)
{
    signals_set_handler(signal, SIGTERM, restore_and_raise);
    raise(SIGTERM);
}

static void only_tell(int number)
{
    (void)number;
    tell('h');
}

static void handle_once(void)
{
    struct sigaction action = {.sa_handler = only_tell, .sa_flags = SA_RESETHAND};

    signals_set_action(SIGTERM, &action, NULL);
    signals_defer();
    raise(SIGTERM);
    signals_resume();
    signals_set_action(SIGTERM, NULL, &action);
    require(action.sa_handler == SIG_DFL && !(action.sa_flags & SA_SIGINFO));
    raise(SIGTERM);
}

static void a_later_default_is_guarded_too(void)
{
    expect(handle_then_default, "hw", SIGTERM);
    expect(handle_once, "hw", SIGTERM);
}

static void signal_again(void)
{
    raise(SIGINT);
}

static void signal_again_and_stick(void)
{
    raise(SIGINT);
    for (;;)
        pause();
}

static void *take_second_signal(void *unused)
{
    sigset_t none;

    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    raise(SIGINT);
    tell('!');
    return unused;
}

static void stick_behind_another_thread(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, take_second_signal, NULL);
    pthread_join(thread, NULL);
}

static void a_second_signal_neither_cuts_short_nor_hangs(void)
{
    while_speaking = signal_again;
    expect_of(SIGTERM, "w", SIGTERM);
    while_speaking = signal_again_and_stick;
    expect_of(SIGTERM, "", SIGTERM);
    while_speaking = stick_behind_another_thread;
    expect_of(SIGTERM, "", SIGTERM);
    while_speaking = NULL;
}

static void require_plain_default(void)
{
    struct sigaction action;

    require(sigaction(SIGTERM, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
}

static void withdraw(void)
{
    signals_withdraw();
    signals_before_death(last_words);
    require_plain_default();
    raise(SIGTERM);
}

static void it_can_be_withdrawn(void)
{
    expect(withdraw, "", SIGTERM);
}

static void require_terminated(pid_t child)
{
    int status;

    require(waitpid(child, &status, 0) == child && WIFSIGNALED(status) &&
            WTERMSIG(status) == SIGTERM);
}

static int terminate_self(void *unused)
{
    (void)unused;
    return kill(getpid(), SIGTERM);
}

static void have_children(void)
{
    static _Alignas(16) char stack[1 << 16];
    const pid_t child = fork();

    if (child == 0) {
        self_adopt();
        signals_after_fork();
        require_plain_default();
        _exit(terminate_self(NULL));
    }
    require_terminated(child);
    signals_defer();
    require_terminated(
        clone(terminate_self, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL));
    require(!signals_caught());
    signals_resume();
    tell('p');
    raise(SIGTERM);
}

static void children_just_die(void)
{
    expect(have_children, "pw", SIGTERM);
}

static void become_process_one(void)
{
    int status;

    require(unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0);

    const pid_t child = fork();

    if (child == 0) {
        self_adopt();
        signals_after_fork();
        signals_before_death(last_words);
        require_plain_default();
        raise(SIGTERM);
        tell('1');
        _exit(0);
    }
    require(waitpid(child, &status, 0) == child && status == 0);
}

static void process_one_lives_on(void)
{
    expect(become_process_one, "1", 0);
}

UNIT_MAIN(TEST(deadly_signals_kill_after_the_last_words), TEST(other_signals_are_left_alone),
          TEST(inside_the_library_it_ends_the_wait_and_is_put_off),
          TEST(the_program_sees_its_own_default), TEST(a_later_default_is_guarded_too),
          TEST(a_second_signal_neither_cuts_short_nor_hangs), TEST(it_can_be_withdrawn),
          TEST(children_just_die), TEST(process_one_lives_on))
