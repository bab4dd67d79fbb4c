#include "wait/one_shot.h"

#include "base/scratch.h"
#include "base/sys.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void read_description(int set_fd, char text[SCRATCH_SIZE])
{
    size_t length = 0;
    ssize_t count;

    snprintf(text, SCRATCH_SIZE, "/proc/thread-self/fdinfo/%d", set_fd);

    const int file = sys_open(text, O_RDONLY, 0);

    while (file >= 0 && (count = sys_read(file, text + length, SCRATCH_SIZE - 1 - length)) > 0)
        length += (size_t)count;
    text[length] = '\0';
    if (file >= 0)
        sys_close(file);
}

bool one_shot_is_spent(int set_fd, int fd)
{
    char *text = scratch_take(SCRATCH_SIZE);
    char start[32];
    char *end = NULL;

    if (!text)
        return false;
    read_description(set_fd, text);

    const int length = snprintf(start, sizeof start, "tfd: %8d events:", fd);
    const char *line = strstr(text, start);

    /* Firing clears every event, even the two that cannot be left out when arming. */
    const bool spent = line && !strstr(line + 1, start) &&
                       !(strtoul(line + length, &end, 16) & EPOLLERR) && end > line + length &&
                       *end == ' ';

    scratch_give(text, SCRATCH_SIZE);
    return spent;
}
