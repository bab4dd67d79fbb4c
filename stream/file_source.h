/* The file behind a sendfile() that the library serves. */
#pragma once

#include "base/cursor.h"

#include <stdbool.h>
#include <sys/types.h>

struct file_source {
    int fd;
    off_t *offset; /* as sendfile() takes it */
    size_t left;
    char *buffer;
    off_t start;
    off_t next;
    bool stands_still; /* as /dev/zero does, whatever is read */
};

/*
 * Reads the next piece for `socket`. Returns its length, 0 at the end, or a negative errno: also
 * for whatever the kernel's own sendfile() would refuse.
 */
ssize_t file_source_refill(struct file_source *file, int socket, struct cursor *bytes);

/* Moves the file's offset past the `sent` bytes, and frees the buffer. */
void file_source_finish(struct file_source *file, size_t sent);
