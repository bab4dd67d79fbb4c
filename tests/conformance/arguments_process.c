/*
 * Odd arguments to the calls that change a process, or that make descriptors other than sockets.
 * Every combination here fails or changes nothing.
 */
#include "tests/conformance/arguments/arguments.h"

#include <aio.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>

#define ABSENT "/proc/self/absent"

static long open_file(const struct twin *twin, long unused)
{
    (void)twin;
    (void)unused;
    return (long)fopen("/dev/null", "r");
}

/* clang-format off */
#define NO_VALUES ONE_OF(AT(option)) /* as a va_list */
#define FORMATS ONE_OF(TEXT("text"), TEXT(""))
#define SPAWNED \
    ONE_OF(NUMBER(NULL), AT(data)), names, ONLY(NULL), ONLY(NULL), ONE_OF(AT(option)), lists
#define LISTED \
    ONE_OF(NUMBER(LIO_NOWAIT), NUMBER(-1)), ONE_OF(AT(option)), ONE_OF(NUMBER(2), NUMBER(0))
#define NOBODY ONLY(-1)

static const struct value paths[] = {
    TEXT(ABSENT), TEXT(""), TEXT("/"), NOWHERE, FIRST_PAGE(0), {0},
};
static const struct value names[] = {TEXT(ABSENT), TEXT(""), {0}};
static const struct value lists[] = {AT(option), NOWHERE, FIRST_PAGE(0), {0}};
static const struct value bad_pointers[] = {BAD_POINTERS, {0}};
static const struct value no_fds[] = {NO_FDS, {0}};

static const struct value resources[] = {
    NUMBER(RLIMIT_NOFILE), NUMBER(RLIMIT_NPROC), NUMBER(-1), NUMBER(INT_MAX), {0},
};

/* A soft limit above the hard one is refused. */
static const struct value limits[] = {
    NUMBER(NULL), WORDS(1, 0), WORDS(-1, 0), FIRST_PAGE(0), UNMAPPED(0), {0},
};

static const struct value old_limits[] = {NUMBER(NULL), AT(data), FIRST_PAGE(0), {0}};
static const struct value processes[] = {NUMBER(0), NUMBER(-1), NUMBER(INT_MAX), {0}};

static const struct value bad_signals[] = {
    NUMBER(0), NUMBER(-1), NUMBER(SIGKILL), NUMBER(SIGSTOP), NUMBER(32), NUMBER(65),
    NUMBER(INT_MAX),
    NUMBER(INT_MIN), {0},
};

static const struct value handlers[] = {NUMBER(SIG_DFL), NUMBER(SIG_IGN), NUMBER(SIG_ERR), {0}};

static const struct value open_flags[] = {
    NUMBER(O_RDONLY), NUMBER(O_ACCMODE), NUMBER(O_CREAT | O_EXCL), NUMBER(-1), {0},
};

static const struct signature limiting[] = {
    {LIBC(setrlimit), STATELESS, {resources, limits}, .pivot = 1},
    {LIBC(setrlimit64), STATELESS, {resources, limits}, .pivot = 1},
    {LIBC(prlimit), STATELESS, {processes, resources, limits, old_limits}, .pivot = 2},
    {BOTH(prlimit64), STATELESS, {processes, resources, limits, old_limits}, .pivot = 2},
    {BOTH(prctl), STATELESS,
     {ONE_OF(NUMBER(PR_GET_KEEPCAPS), NUMBER(0), NUMBER(-1), NUMBER(INT_MAX)),
      ONE_OF(NUMBER(0), NUMBER(-1))}},
    {BOTH(prctl), STATELESS,
     {ONLY(PR_SET_SECCOMP), ONE_OF(NUMBER(SECCOMP_MODE_FILTER), NUMBER(0), NUMBER(-1)),
      ONE_OF(NUMBER(NULL), FIRST_PAGE(0))}, .pivot = 1},
    {BOTH(mmap), STATELESS | GIVES_LONG,
     {ONLY(NULL), ONE_OF(NUMBER(0), NUMBER(SIZE_MAX)), ONLY(PROT_READ),
      ONE_OF(NUMBER(MAP_PRIVATE | MAP_ANONYMOUS), NUMBER(MAP_SHARED), NUMBER(0)), sockets,
      ONE_OF(NUMBER(0), NUMBER(1))}},
    {LIBC(brk), STATELESS, {ONLY(INTPTR_MAX)}},
    {LIBC(sbrk), STATELESS | GIVES_LONG, {ONE_OF(NUMBER(INTPTR_MAX), NUMBER(INTPTR_MIN))}},
    {BOTH(mremap), STATELESS | GIVES_LONG,
     {bad_pointers, ONLY(4096), ONE_OF(NUMBER(8192), NUMBER(0)),
      ONE_OF(NUMBER(0), NUMBER(MREMAP_MAYMOVE | MREMAP_FIXED), NUMBER(-1)), ONLY(16)}},
    {BOTH(seccomp), STATELESS | RAW,
     {ONE_OF(NUMBER(SECCOMP_SET_MODE_FILTER), NUMBER(-1)), ONE_OF(NUMBER(0), NUMBER(-1)),
      ONE_OF(NUMBER(NULL), FIRST_PAGE(0))}},
    {BOTH(seccomp), STATELESS | RAW,
     {ONLY(SECCOMP_SET_MODE_STRICT), ONE_OF(NUMBER(0), NUMBER(1)), ONLY(16)}},
    {0},
};

static const struct signature changing[] = {
    {BOTH(setuid), STATELESS, {NOBODY}},
    {BOTH(setgid), STATELESS, {NOBODY}},
    {LIBC(seteuid), STATELESS, {NOBODY}},
    {LIBC(setegid), STATELESS, {NOBODY}},
    {BOTH(setfsuid), STATELESS, {NOBODY}},
    {BOTH(setfsgid), STATELESS, {NOBODY}},
    {BOTH(setreuid), STATELESS | LEAVES, {NOBODY, NOBODY}},
    {BOTH(setregid), STATELESS | LEAVES, {NOBODY, NOBODY}},
    {BOTH(setresuid), STATELESS | LEAVES, {NOBODY, NOBODY, NOBODY}},
    {BOTH(setresgid), STATELESS | LEAVES, {NOBODY, NOBODY, NOBODY}},
    {BOTH(setgroups), STATELESS | LEAVES,
     {ONE_OF(NUMBER(1), NUMBER(INT_MAX), NUMBER(-1)), bad_pointers}},
    {BOTH(capset), STATELESS | LEAVES, {bad_pointers, bad_pointers}},
    {BOTH(prctl), STATELESS | LEAVES,
     {ONE_OF(NUMBER(PR_SET_KEEPCAPS), NUMBER(PR_CAPBSET_DROP), NUMBER(PR_CAP_AMBIENT)), ONLY(-1)}},
    {BOTH(unshare), STATELESS,
     {ONE_OF(NUMBER(0), NUMBER_WITH(1, LEAVES), NUMBER_WITH(-1, LEAVES))}},
    {BOTH(setns), STATELESS | LEAVES, {sockets, ONE_OF(NUMBER(0), NUMBER(-1))}},
    {LIBC(clone), STATELESS | LEAVES, {ONLY(NULL), ONLY(NULL), ONE_OF(NUMBER(0), NUMBER(-1))}},
    {BOTH(clone), STATELESS | RAW | LEAVES, {ONE_OF(NUMBER(CLONE_SIGHAND), NUMBER(CLONE_THREAD))}},
    {BOTH(clone3), STATELESS | RAW,
     {bad_pointers, ONE_OF(NUMBER(0), NUMBER_WITH(SIZE_MAX, LEAVES))}},
    {0},
};

static const struct signature executing[] = {
    {BOTH(execve), STATELESS | LEAVES, {paths, lists, lists}},
    {LIBC(execv), STATELESS | LEAVES, {paths, lists}},
    {LIBC(execvp), STATELESS | LEAVES, {names, ONE_OF(AT(option))}},
    {LIBC(execvpe), STATELESS | LEAVES, {names, ONE_OF(AT(option)), lists}},
    {LIBC(execl), STATELESS | LEAVES, {paths, ONE_OF(TEXT("name"), NUMBER(NULL))}},
    {LIBC(execle), STATELESS | LEAVES, {paths, ONE_OF(TEXT("name")), ONLY(NULL), lists}},
    {LIBC(execlp), STATELESS | LEAVES, {names, ONE_OF(TEXT("name"), NUMBER(NULL))}},
    {LIBC(fexecve), STATELESS | LEAVES, {sockets, lists, lists}},
    {BOTH(execveat), STATELESS | LEAVES,
     {sockets, paths, lists, lists, ONE_OF(NUMBER(0), NUMBER(AT_EMPTY_PATH), NUMBER(-1))}},
    {LIBC(posix_spawn), STATELESS | LEAVES, {SPAWNED}},
    {LIBC(posix_spawnp), STATELESS | LEAVES, {SPAWNED}},
    {LIBC(system), STATELESS | LEAVES, {ONE_OF(NUMBER(NULL), TEXT(""))}},
    {LIBC(popen), STATELESS | GIVES_LONG | LEAVES,
     {ONE_OF(TEXT(":")), ONE_OF(TEXT(""), TEXT("rw"))}},
    {0},
};

static const struct signature handling[] = {
    {LIBC(sigaction), STATELESS, {bad_signals, ONE_OF(AT(option), NUMBER(NULL)), ONLY(NULL)}},
    {LIBC(sigaction), STATELESS,
     {ONE_OF(NUMBER(SIGUSR2), NUMBER(SIGPIPE), NUMBER(64)), ONLY(NULL), ONLY(NULL)}},
    {LIBC(signal), STATELESS | GIVES_LONG, {bad_signals, handlers}},
    {LIBC(signal), STATELESS | GIVES_LONG,
     {ONLY(SIGUSR2), ONE_OF(NUMBER(SIG_ERR), NUMBER(SIG_DFL))}},
    {LIBC(sysv_signal), STATELESS | GIVES_LONG, {bad_signals, handlers}},
    {LIBC(sysv_signal), STATELESS | GIVES_LONG,
     {ONLY(SIGUSR2), ONE_OF(NUMBER(SIG_ERR), NUMBER(SIG_DFL))}},
    {LIBC(sigset), STATELESS | GIVES_LONG, {bad_signals, handlers}},
    {0},
};

static const struct signature opening[] = {
    {LIBC(open), STATELESS | GIVES_FD, {paths, open_flags}},
    {BOTH(openat), STATELESS | GIVES_FD, {sockets, paths, open_flags}},
    {LIBC(fopen), STATELESS | GIVES_LONG, {names, ONE_OF(TEXT("r"), TEXT(""))}},
    {LIBC(pipe), STATELESS, {bad_pointers}},
    {BOTH(pipe2), STATELESS, {bad_pointers, ONE_OF(NUMBER(0), NUMBER(-1))}},
    {BOTH(socketpair), STATELESS,
     {ONE_OF(NUMBER(AF_UNIX), NUMBER(AF_INET), NUMBER(-1)), ONE_OF(NUMBER(SOCK_STREAM), NUMBER(-1)),
      ONLY(0), bad_pointers}},
    {LIBC(fdopen), STATELESS | GIVES_LONG, {sockets, ONE_OF(TEXT(""), TEXT("?"))}},
    {LIBC(freopen), STATELESS | GIVES_LONG,
     {names, ONE_OF(TEXT("r"), TEXT("")), ONE_OF({"file", 0, 0, open_file})}},
    {LIBC(dprintf), STATELESS, {no_fds, FORMATS}},
    {LIBC(vdprintf), STATELESS, {no_fds, FORMATS, NO_VALUES}},
    {LIBC(__dprintf_chk), STATELESS, {no_fds, ONLY(1), FORMATS}},
    {LIBC(__vdprintf_chk), STATELESS, {no_fds, ONLY(1), FORMATS, NO_VALUES}},
    {LIBC(backtrace_symbols_fd), STATELESS | GIVES_NOTHING,
     {ONLY(NULL), ONE_OF(NUMBER(0), NUMBER(-1)), no_fds}},
    {LIBC(lio_listio), STATELESS, {LISTED}},
    {LIBC(lio_listio64), STATELESS, {LISTED}},
    {LIBC(posix_spawn_file_actions_adddup2), STATELESS,
     {ONE_OF(AT(option)), sockets, ONE_OF(NUMBER(-1), NUMBER(INT_MAX))}},
    {0},
};
/* clang-format on */

COMPARISON(odd_limits, SLOW, limiting)
COMPARISON(odd_credentials, SLOW, changing)
COMPARISON(odd_execs, SLOW, executing)
COMPARISON(odd_handlers, SLOW, handling)
COMPARISON(odd_opens, SLOW, opening)
