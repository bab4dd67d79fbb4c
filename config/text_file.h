/* Reads a small text file however it was saved, without ever waiting on a pipe or a device. */
#pragma once

#include "config/configuration.h"

#define MAX_CONFIG_BYTES ((size_t)1024 * 1024)

struct text_file {
    const char *name; /* as messages show it */
    char *text;       /* UTF-8 with "\n" line ends and no BOM; the caller frees it */
    size_t size;      /* on disk */
};

/*
 * Reads the file `name`, relative to the directory at start. If it cannot, tells the problem as one
 * of `asker`, the place that named the file, and returns false.
 */
bool text_file_read(struct configuration *configuration, const char *name, struct place asker,
                    struct text_file *file);

/* Calls `take` for each line that has more than blanks and a # comment. */
void text_file_each_line(const struct text_file *file,
                         void (*take)(void *context, struct word line, struct place place),
                         void *context);
