/* The commands of `shunt`, and what they share. */
#pragma once

#include <getopt.h>
#include <stddef.h>

enum {
    EXIT_USAGE = 2,
};

struct command {
    const char *name;
    const char *purpose; /* NULL hides the command */
    const char *help;
    int (*run)(int argc, char **argv);
    void (*more_help)(void);
};

extern const struct command run_command;
extern const struct command stat_command;
extern const struct command check_command;
extern const struct command doctor_command;
extern const struct command self_test_command;

/* Every table of options ends with this. */
#define LAST_OPTIONS                  \
    {"help", no_argument, NULL, 'h'}, \
    {                                 \
        0                             \
    }

/* As getopt_long(), but exits after --help or a bad option. */
int next_option(const struct command *command, int argc, char **argv, const char *letters,
                const struct option *options);

/* Explains a mistake in the arguments and exits with EXIT_USAGE. */
_Noreturn void refuse_usage(const struct command *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Makes room for one more item in an array that holds `count`. Exits if memory runs out. */
void *grow_array(void *items, size_t count, size_t item_size);

/* As asprintf(). Exits if memory runs out. */
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));
