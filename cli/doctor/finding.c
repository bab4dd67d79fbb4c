#include "cli/doctor/finding.h"

#include <stdarg.h>
#include <stdio.h>

static unsigned faults;

void finding_heading(const char *heading)
{
    puts(heading);
    fflush(stdout);
}

void finding_print(enum finding finding, const char *remedy, const char *format, ...)
{
    static const char *const labels[] = {
        [FINDING_OK] = "ok", [FINDING_NOTE] = "note", [FINDING_FAULT] = "FAULT"};
    va_list arguments;

    faults += finding == FINDING_FAULT;
    printf("  %-7s", labels[finding]);
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    if (remedy)
        printf("         remedy: %s\n", remedy);
    fflush(stdout);
}

unsigned finding_faults(void)
{
    return faults;
}
