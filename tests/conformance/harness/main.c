/* The command line of a program that is made of cases. */
#define IN_HARNESS
#include "tests/conformance/harness/runner.h"
#include "tests/conformance/harness/stage.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: %s [OPTION]... [PATTERN]...\n"
    "Runs the cases whose TOPIC/NAME, TOPIC or NAME matches a PATTERN, or else all.\n"
    "  --carrier tcp|shm|rdma  what must take the bytes (tcp); preload Shunt for a link\n"
    "  --address ADDRESS       the local address of both ends (127.0.0.1)\n"
    "  --with TRAIT            only cases with it: threads, processes, signals, limits, slow, "
    "native\n"
    "  --without TRAIT         only cases without it\n"
    "  --except PATTERN        not these cases; may be repeated\n"
    "  --share I/N             only every Nth case, from the Ith on\n"
    "  --seed N                for random cases, and for which end connects (1)\n"
    "  --count N               rounds or connections, for cases that have them\n"
    "  --time-limit SECONDS    for each case (20)\n"
    "  --jobs N                cases at a time (1)\n"
    "  --prefix TEXT           goes before each name that is printed\n"
    "  --list                  prints the names and runs nothing\n";

static const struct option long_options[] = {
    {"carrier", required_argument, NULL, 'c'}, {"address", required_argument, NULL, 'a'},
    {"with", required_argument, NULL, 'w'},    {"without", required_argument, NULL, 'x'},
    {"share", required_argument, NULL, 'S'},   {"seed", required_argument, NULL, 's'},
    {"count", required_argument, NULL, 'n'},   {"time-limit", required_argument, NULL, 't'},
    {"jobs", required_argument, NULL, 'j'},    {"prefix", required_argument, NULL, 'p'},
    {"list", no_argument, NULL, 'l'},          {"help", no_argument, NULL, 'h'},
    {"perform", required_argument, NULL, 'P'}, {"actor", required_argument, NULL, 'A'},
    {"except", required_argument, NULL, 'e'},  {NULL, 0, NULL, 0},
};

static const char *const carriers[] = {"tcp", "shm", "rdma", NULL};
static const char *const traits[] = {"threads",   "processes", "signals", "shunt-only", "limits",
                                     "rdma-only", "slow",      "native",  "shm-only",   NULL};

static unsigned wanted_traits;
static unsigned unwanted_traits;
static char *exceptions[16];
static unsigned exception_count;
static unsigned share = 1;
static unsigned shares = 1;
static unsigned jobs = 1;
static const char *prefix = "";
static bool lists;

__attribute__((noreturn)) static void refuse(const char *problem, const char *text)
{
    (void)fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, problem, text);
    exit(2);
}

static unsigned one_of(const char *const *words, const char *text)
{
    for (unsigned i = 0; words[i]; i++)
        if (strcmp(words[i], text) == 0)
            return i;
    refuse("unknown word", text);
}

static unsigned number(const char *text, unsigned least, unsigned most)
{
    char *rest;
    const unsigned long value = strtoul(text, &rest, 10);

    if (rest == text || *rest || value < least || value > most)
        refuse("not a number in range", text);
    return (unsigned)value;
}

static void two_numbers(char *text, unsigned *first, unsigned *second)
{
    const char *head = strsep(&text, "/");

    if (!text)
        refuse("not of the form I/N", head);
    *first = number(head, 0, INT32_MAX);
    *second = number(text, 0, INT32_MAX);
}

static void set_address(const char *text)
{
    memset(&options.address, 0, sizeof(options.address));
    if (inet_pton(AF_INET, text, &options.address.v4.sin_addr) == 1)
        options.address.v4.sin_family = AF_INET;
    else if (inet_pton(AF_INET6, text, &options.address.v6.sin6_addr) == 1)
        options.address.v6.sin6_family = AF_INET6;
    else
        refuse("not an IP address", text);
}

static void resume_actor(char *text)
{
    unsigned fd;
    unsigned index;

    two_numbers(text, &fd, &index);
    stage_enter((int)fd);
    act(&stage->actors[index]);
}

static void take_option(int letter, char *value)
{
    switch (letter) {
    case 'c':
        options.carrier = one_of(carriers, value);
        break;
    case 'a':
        set_address(value);
        break;
    case 'w':
        wanted_traits |= 1U << one_of(traits, value);
        break;
    case 'x':
        unwanted_traits |= 1U << one_of(traits, value);
        break;
    case 'e':
        if (exception_count == COUNT_OF(exceptions) - 1)
            refuse("too many exceptions", value);
        exceptions[exception_count++] = value;
        break;
    case 'S':
        two_numbers(value, &share, &shares);
        if (share < 1 || share > shares)
            refuse("no such share", value);
        break;
    case 's':
        options.seed = number(value, 0, UINT32_MAX);
        break;
    case 'n':
        options.count = number(value, 1, INT32_MAX);
        break;
    case 't':
        options.time_limit = number(value, 1, 1000000);
        break;
    case 'j':
        jobs = number(value, 1, JOBS_MAX);
        break;
    case 'p':
        prefix = value;
        break;
    case 'l':
        lists = true;
        break;
    case 'P':
        stage_enter((int)number(value, 0, INT32_MAX));
        perform_case();
    case 'A':
        resume_actor(value);
        break;
    default:
        (void)fprintf(letter == 'h' ? stdout : stderr, usage, program_invocation_short_name);
        exit(letter == 'h' ? 0 : 2);
    }
}

static bool matches(const struct test_case *test, char *const *patterns)
{
    const char *name = case_name(test);

    for (char *const *pattern = patterns; *pattern; pattern++)
        if (fnmatch(*pattern, name, FNM_LEADING_DIR) == 0 || fnmatch(*pattern, test->name, 0) == 0)
            return true;
    return false;
}

static bool is_part_of_a_case(const char *argument)
{
    return fnmatch("--perform=*", argument, 0) == 0 || fnmatch("--actor=*", argument, 0) == 0;
}

/* Shunt has read its variables by now, so this takes a new image. */
static void lengthen_stall_timeout(char **argv)
{
    if (getenv(STALL_VARIABLE) || (argv[1] && is_part_of_a_case(argv[1])))
        return;
    MUST(setenv(STALL_VARIABLE, "5000", 1));
    MUST(execv(own_path(), argv));
}

int main(int argc, char **argv)
{
    unsigned chosen[CASES_MAX];
    unsigned count = 0;
    unsigned candidates = 0;

    lengthen_stall_timeout(argv);
    options.seed = 1;
    options.time_limit = 20;
    set_address("127.0.0.1");
    for (int letter; (letter = getopt_long(argc, argv, "", long_options, NULL)) != -1;)
        take_option(letter, optarg);
    unwanted_traits |= on_link() ? 0 : SHUNT_ONLY;
    unwanted_traits |= options.carrier == CARRIER_RDMA ? SHM_ONLY : RDMA_ONLY;

    for (unsigned i = 0; i < case_count; i++)
        if ((cases[i]->traits & (wanted_traits | unwanted_traits)) == wanted_traits &&
            (optind == argc || matches(cases[i], argv + optind)) &&
            !matches(cases[i], exceptions) && candidates++ % shares == share - 1)
            chosen[count++] = i;
    if (count == 0)
        refuse("nothing to run", "no case matches");
    if (!lists)
        return run_cases(chosen, count, jobs, prefix) ? 1 : 0;
    for (unsigned i = 0; i < count; i++)
        puts(case_name(cases[chosen[i]]));
    return 0;
}
