/*
 * What Shunt adds where it has nothing to do. The plain and the preloaded way take turns in one
 * process, as the difference is far smaller than that between two runs.
 */
#include "bench/tools/tool.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ARGUMENTS "read|write (under the preload), or: start LD_PRELOAD=LIBRARY"
#define TURNS 1001
#define CALLS_A_TURN 200

typedef ssize_t (*transfer)(int fd, void *buffer, size_t length);

static uint64_t plain[TURNS];
static uint64_t preloaded[TURNS];

static uint64_t time_calls(transfer call, int fd)
{
    char byte = 0;

    MUST(lseek(fd, 0, SEEK_SET) == 0);

    const uint64_t start = clock_now();

    for (int i = 0; i < CALLS_A_TURN; i++)
        MUST(call(fd, &byte, 1) == 1);
    return clock_now() - start;
}

static void compare_calls(const char *name)
{
    const transfer of_libc = (transfer)dlsym(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), name);
    const transfer of_shunt = (transfer)dlsym(RTLD_DEFAULT, name);
    FILE *const file = tmpfile();

    MUST(of_libc && of_shunt && of_libc != of_shunt);
    MUST(file && ftruncate(fileno(file), CALLS_A_TURN) == 0);
    for (int turn = 0; turn < TURNS; turn++) {
        plain[turn] = time_calls(of_libc, fileno(file));
        preloaded[turn] = time_calls(of_shunt, fileno(file));
    }
    fclose(file);
}

static uint64_t time_start(char *variable)
{
    char program[] = "/bin/true";
    char *const arguments[] = {program, NULL};
    char *const environment[] = {variable, NULL};
    const uint64_t start = clock_now();
    pid_t child = 0;

    MUST(posix_spawn(&child, program, NULL, NULL, arguments, environment) == 0);
    await_partner(child);
    return clock_now() - start;
}

/* The median of the turns' differences. An offset keeps them positive. */
static void report(double divisor)
{
    for (int turn = 0; turn < TURNS; turn++)
        preloaded[turn] += SECOND - plain[turn];
    printf("plain=%f\nadded=%f\n", (double)percentile(plain, TURNS, 50) / divisor,
           ((double)percentile(preloaded, TURNS, 50) - (double)SECOND) / divisor);
}

int main(int argc, char **argv)
{
    if (argc == 2 && (strcmp(argv[1], "read") == 0 || strcmp(argv[1], "write") == 0)) {
        compare_calls(argv[1]);
        report(CALLS_A_TURN);
    } else if (argc == 3 && strcmp(argv[1], "start") == 0) {
        for (int turn = 0; turn < TURNS; turn++) {
            plain[turn] = time_start(NULL);
            preloaded[turn] = time_start(argv[2]);
        }
        report((double)MICROSECOND);
    } else {
        usage(ARGUMENTS);
    }
    return 0;
}
