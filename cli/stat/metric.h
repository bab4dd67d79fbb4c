/* The pieces of Prometheus text. */
#pragma once

#include <stdio.h>

static inline void metric_describe(const char *name, const char *type, const char *help)
{
    printf("# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* Any but the first. Text has been through words_harmless(), so only backslashes need escaping. */
static inline void metric_label(const char *name, const char *text)
{
    printf(",%s=\"", name);
    for (; *text; text++) {
        if (*text == '\\')
            putchar('\\');
        putchar(*text);
    }
    putchar('"');
}
