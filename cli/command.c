#include "cli/command.h"

#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void suggest_help(const struct command *command)
{
    fprintf(stderr, "Try 'shunt %s --help'.\n", command->name);
}

int next_option(const struct command *command, int argc, char **argv, const char *letters,
                const struct option *options)
{
    const int option = getopt_long(argc, argv, letters, options, NULL);

    if (option == '?') {
        suggest_help(command);
        exit(EXIT_USAGE);
    }
    if (option == 'h') {
        fputs(command->help, stdout);
        if (command->more_help)
            command->more_help();
        exit(EXIT_SUCCESS);
    }
    return option;
}

void refuse_usage(const struct command *command, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vwarnx(format, arguments);
    va_end(arguments);
    suggest_help(command);
    exit(EXIT_USAGE);
}

void *grow_array(void *items, size_t count, size_t item_size)
{
    if (count & (count - 1))
        return items;
    items = reallocarray(items, count ? 2 * count : 1, item_size);
    if (!items)
        errx(EXIT_FAILURE, "out of memory");
    return items;
}

char *format_text(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);

    const int length = vasprintf(&text, format, arguments);

    va_end(arguments);
    if (length < 0)
        errx(EXIT_FAILURE, "out of memory");
    return text;
}
