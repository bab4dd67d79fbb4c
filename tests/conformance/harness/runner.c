#define IN_HARNESS
#include "tests/conformance/harness/runner.h"

#define IN_HARNESS
#include "tests/conformance/harness/stage.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct job {
    const struct test_case *test; /* NULL in a free slot */
    struct stage *stage;
    pid_t pid;
    int pidfd;
    int output;
    int64_t deadline;
};

const struct test_case *cases[CASES_MAX];
unsigned case_count;

static struct job running[JOBS_MAX];

static bool comes_before(const struct test_case *one, const struct test_case *other)
{
    const int order = strcmp(one->file, other->file);

    return order ? order < 0 : one->line < other->line;
}

void case_register(const struct test_case *test)
{
    unsigned place = case_count++;

    CHECK(case_count <= CASES_MAX);
    for (; place > 0 && comes_before(test, cases[place - 1]); place--)
        cases[place] = cases[place - 1];
    cases[place] = test;
}

const char *case_name(const struct test_case *test)
{
    static char name[160];
    const char *topic = basename(test->file);

    (void)snprintf(name, sizeof(name), "%.*s/%s", (int)strcspn(topic, "."), topic, test->name);
    return name;
}

void perform_case(void)
{
    cases[stage->case_index]->body();
    trying("%s", "the checks that end every case");
    settle_all();
    dismiss_actors();
    stage->passed = true;
    exit(0);
}

/* Shunt reads its variables as it loads, so they need a new image. */
static void restart_with(const char *settings)
{
    static char copy[256];
    char *words = copy;
    char argument[32];

    (void)snprintf(copy, sizeof(copy), "%s", settings);
    while (words) {
        char *value = strsep(&words, " ");
        const char *name = strsep(&value, "=");

        MUST(value && *value ? setenv(name, value, 1) : unsetenv(name));
    }
    (void)snprintf(argument, sizeof(argument), "--perform=%d", stage_fd);
    MUST(execl(own_path(), own_path(), argument, NULL));
}

static void become_case(const struct job *job, int memory)
{
    const int nothing = MUST(open("/dev/null", O_RDONLY));

    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(nothing, STDIN_FILENO);
    dup2(job->output, STDOUT_FILENO);
    dup2(job->output, STDERR_FILENO);
    close(nothing);
    for (struct job *other = running; other < running + JOBS_MAX; other++) {
        if (!other->test)
            continue;
        close(other->output);
        if (other != job)
            close(other->pidfd);
    }
    (void)signal(SIGPIPE, SIG_DFL);
    stage_enter(memory);
    stage->group = getpid();
    if (job->test->settings)
        restart_with(job->test->settings);
    perform_case();
}

static void start(struct job *job, unsigned index)
{
    const int memory = MUST(memfd_create("stage", 0));

    MUST(ftruncate(memory, sizeof(struct stage)));
    job->test = cases[index];
    job->stage = stage_map(memory);
    job->stage->options = options;
    job->stage->case_index = index;
    job->stage->swaps_roles = (strlen(job->test->name) + options.seed) % 2;
    job->output = MUST(memfd_create("output", 0));
    MUST(fcntl(job->output, F_SETFL, O_APPEND));
    job->deadline = now_ms() + options.time_limit * 1000L;
    job->pid = MUST(fork());
    if (job->pid == 0)
        become_case(job, memory);
    setpgid(job->pid, job->pid);
    job->pidfd = MUST(open_process(job->pid));
    close(memory);
}

static void print_output(int fd)
{
    FILE *output = fdopen(dup(fd), "r");
    char line[1024];

    rewind(output);
    while (fgets(line, sizeof(line), output))
        printf("#   %.*s\n", (int)strcspn(line, "\n"), line);
    (void)fclose(output);
}

static void explain(const struct job *job, int status, bool late)
{
    const struct stage *left = job->stage;

    if (late)
        printf("#   still running after %u s\n", options.time_limit);
    else if (!left->failed && WIFSIGNALED(status))
        printf("#   killed by SIG%s\n", sigabbrev_np(WTERMSIG(status)));
    else if (!left->failed)
        printf("#   exit status %d\n", WEXITSTATUS(status));
    if (left->trying[0])
        printf("#   trying %s\n", left->trying);
    for (unsigned i = 0; i < min_size(left->mark_count, STAGE_MARKS); i++)
        printf("#   thread %d last at %s:%d\n", left->marks[i].thread,
               (const char *)((intptr_t)mark + left->marks[i].file), left->marks[i].line);
    printf("#   seed %llu\n", (unsigned long long)options.seed);
}

/* Shunt prints nothing unasked, so output means that it or a sanitizer has found fault. */
static bool is_silent(const struct job *job)
{
    return getenv("SHUNT_LOG") || lseek(job->output, 0, SEEK_END) == 0;
}

static bool conclude(struct job *job, bool late, const char *prefix)
{
    const int64_t took = now_ms() - job->deadline + options.time_limit * 1000L;
    int status;

    kill(-job->pid, SIGKILL);
    MUST(waitpid(job->pid, &status, 0));

    const bool passed = status == 0 && job->stage->passed && !job->stage->failed && is_silent(job);

    printf("%s %s%s\n", passed ? "ok" : "not ok", prefix, case_name(job->test));
    print_output(job->output);
    if (!passed)
        explain(job, status, late);
    else if (took >= 3000)
        printf("#   took %.1f s\n", (double)took / 1000);
    (void)fflush(stdout);
    close(job->output);
    close(job->pidfd);
    munmap(job->stage, sizeof(*job->stage));
    job->test = NULL;
    return passed;
}

unsigned run_cases(const unsigned *indices, unsigned count, unsigned jobs, const char *prefix)
{
    unsigned started = 0;
    unsigned failures = 0;

    for (unsigned concluded = 0; concluded < count;) {
        struct pollfd exits[JOBS_MAX];

        for (unsigned i = 0; i < jobs; i++) {
            if (!running[i].test && started < count)
                start(&running[i], indices[started++]);
            exits[i] = (struct pollfd){running[i].test ? running[i].pidfd : -1, POLLIN, 0};
        }
        poll(exits, jobs, 500);
        for (unsigned i = 0; i < jobs; i++) {
            if (running[i].test && (exits[i].revents || now_ms() > running[i].deadline)) {
                failures += !conclude(&running[i], !exits[i].revents, prefix);
                concluded++;
            }
        }
    }
    return failures;
}
