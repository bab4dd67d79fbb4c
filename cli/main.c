#include "base/compiler.h"
#include "cli/command.h"
#include "config/startup.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command *const commands[] = {
    &run_command, &stat_command, &check_command, &doctor_command, &self_test_command,
};

static void print_help(FILE *out)
{
    fputs("Usage: shunt COMMAND [OPTION]...\n"
          "Moves the busy TCP connections of unmodified programs onto RDMA or shared memory.\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (commands[i]->purpose)
            fprintf(out, "  %-8s%s\n", commands[i]->name, commands[i]->purpose);
    fputs("\nRun both ends of a connection under `shunt run`, then look with `shunt stat`.\n"
          "More: shunt COMMAND --help, shunt --version, and the manual pages shunt(1),\n"
          "shunt.conf(5) and shunt(7).\n",
          out);
}

static int dispatch(int argc, char **argv)
{
    if (word_is_among(word_of(argv[0]), "--help -h help")) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (word_is_among(word_of(argv[0]), "--version -v version")) {
        puts("shunt " SHUNT_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(argv[0], commands[i]->name)) {
            static char name[] = "shunt";

            argv[0] = name; /* getopt begins its messages with it */
            return commands[i]->run(argc, argv);
        }
    errx(EXIT_USAGE, "no command \"%s\"; there are run, stat, check and doctor", argv[0]);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    startup_capture();

    const int status = dispatch(argc - 1, argv + 1);

    if (fflush(stdout) != 0 || ferror(stdout))
        err(EXIT_FAILURE, "cannot write the output");
    return status;
}
