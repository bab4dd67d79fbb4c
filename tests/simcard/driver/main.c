/*
 * seeds SCENARIO FIRST [COUNT [JOBS]]: runs each seed in a process of its own, under the preload
 * and on the simulated card, and counts what the trials saw. A seed fixes the card, the settings,
 * the traffic and the faults, but not how threads interleave.
 */
#include "tests/simcard/driver/trial.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define TRIAL_VARIABLE "SIMCARD_TRIAL"
#define MOST_JOBS 256
#define MOST_SIGHTS 64
#define MOST_FAILURES 6

static const struct scenario {
    const char *name;
    void (*run)(void);
    bool needs_digest; /* which a shift_after of 0 does without */
} scenarios[] = {
    {"traffic", run_traffic, false},     {"handback", run_handback, false},
    {"cuts", run_cuts, false},           {"limits", run_limits, false},
    {"malformed", run_malformed, false}, {"impostor", run_impostor, true},
    {"keys", run_keys, false},           {"handshake", run_handshake, true},
    {"fabric", run_fabric, false},
};

static const struct scenario *scenario;

struct job {
    pid_t pid;
    uint64_t seed;
    FILE *output;
};

struct sight {
    char what[48];
    uint64_t trials, last_seed;
};

static struct job jobs[MOST_JOBS];
static size_t job_count;
static struct sight sights[MOST_SIGHTS];
static unsigned failures;
static bool is_replay;

static _Noreturn void give_up(const char *what)
{
    fprintf(stderr, "seeds: %s: %s\n", what, strerror(errno));
    exit(2);
}

static void set_number(const char *name, uint64_t number)
{
    char text[24];

    snprintf(text, sizeof text, "%" PRIu64, number);
    setenv(name, text, 1);
}

/* Shunt reads its settings as it loads, so each seed needs an exec. */
static _Noreturn void become_trial(char **arguments, uint64_t seed, int output)
{
    const struct tuning tuning = tuning_pick(seed);

    set_number(TRIAL_VARIABLE, seed);
    set_number("SHUNT_SHIFT_AFTER", tuning.shift_after + scenario->needs_digest);
    set_number("SHUNT_ZCOPY_THRESHOLD", tuning.zcopy_threshold);
    set_number("SHUNT_WINDOW", tuning.window);
    set_number("SHUNT_SPIN_US", tuning.spin_us);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execv("/proc/self/exe", arguments);
    give_up("exec");
}

static void start_job(char **arguments, uint64_t seed)
{
    const int output = memfd_create("output", MFD_CLOEXEC);
    const pid_t pid = output < 0 ? -1 : fork();

    if (pid < 0)
        give_up("cannot start a trial");
    if (pid == 0)
        become_trial(arguments, seed, output);
    jobs[job_count++] = (struct job){pid, seed, fdopen(output, "r")};
}

static void count_sight(const char *what, uint64_t seed)
{
    for (struct sight *sight = sights; sight < sights + MOST_SIGHTS; sight++) {
        if (sight->trials > 0 && strcmp(sight->what, what) != 0)
            continue;
        sight->trials += sight->trials == 0 || sight->last_seed != seed;
        sight->last_seed = seed;
        snprintf(sight->what, sizeof sight->what, "%.47s", what);
        return;
    }
}

static void read_output(const struct job *job, bool passed)
{
    char line[1024];

    rewind(job->output);
    while (fgets(line, sizeof line, job->output)) {
        line[strcspn(line, "\n")] = '\0';
        if (passed && strncmp(line, SAW, strlen(SAW)) == 0)
            count_sight(line + strlen(SAW), job->seed);
        else if (!passed || is_replay)
            printf("  %s\n", line);
    }
    fclose(job->output);
}

static void collect_job(void)
{
    int status;
    const pid_t pid = wait(&status);
    struct job *job = jobs;

    if (pid < 0)
        give_up("wait");
    while (job->pid != pid)
        job++;
    if (status != 0) {
        failures++;
        printf("status %#x; to replay: tests/simcard/run %s %" PRIu64 "\n", (unsigned)status,
               scenario->name, job->seed);
    }
    read_output(job, status == 0);
    fflush(stdout);
    *job = jobs[--job_count];
}

static int run_seeds(char **arguments, uint64_t first, uint64_t count, size_t at_once)
{
    for (uint64_t seed = first; seed < first + count && failures < MOST_FAILURES; seed++) {
        start_job(arguments, seed);
        if (job_count == at_once)
            collect_job();
    }
    while (job_count > 0)
        collect_job();
    fputs("saw", stdout);
    for (size_t i = 0; i < MOST_SIGHTS && sights[i].trials > 0; i++)
        printf(" %s=%" PRIu64, sights[i].what, sights[i].trials);
    putchar('\n');
    return failures > 0;
}

static uint64_t number_from(const char *text, uint64_t least, uint64_t most)
{
    char *end;
    const uint64_t number = strtoull(text, &end, 10);

    errno = EINVAL;
    if (end == text || *end || number < least || number > most)
        give_up(text);
    return number;
}

static const struct scenario *find_scenario(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        if (strcmp(scenarios[i].name, name) == 0)
            return &scenarios[i];
    fputs("usage: seeds SCENARIO FIRST [COUNT [JOBS]], where SCENARIO is one of", stderr);
    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        fprintf(stderr, " %s", scenarios[i].name);
    fputc('\n', stderr);
    exit(2);
}

int main(int count, char **arguments)
{
    const char *const seed = getenv(TRIAL_VARIABLE);
    const char *const library = getenv("LIBSHUNT");

    scenario = find_scenario(count >= 3 ? arguments[1] : "");
    if (seed) {
        trial_begin(number_from(seed, 0, UINT64_MAX));
        scenario->run();
        trial_end();
        return 0;
    }
    errno = EINVAL;
    if (!library)
        give_up("LIBSHUNT must name the library");
    is_replay = count == 3;
    setenv("LD_PRELOAD", library, 1);
    return run_seeds(arguments, number_from(arguments[2], 0, UINT32_MAX),
                     count > 3 ? number_from(arguments[3], 1, UINT32_MAX) : 1,
                     count > 4 ? number_from(arguments[4], 1, MOST_JOBS) : 1);
}
