/* The file behind a sendfile() that the library serves. */
#pragma once

#include "link/channel.h"

#include <stdbool.h>
#include <sys/types.h>

struct file_source {
    int fd;
    off_t *offset; /* as sendfile() takes it */
    size_t left;
    char *buffer;
    off_t start;
    off_t next;
    off_t size;        /* of a file that has blocks; else 0 */
    int read_flags;    /* with which a read does not wait for a disk */
    bool stands_still; /* as /dev/zero does, whatever is read */
};

/* Sets `buffer`. Returns 0, or a negative errno for whatever the kernel's own call would refuse. */
int file_source_open(struct file_source *file, int socket);

/* Reads the next piece. Returns its length, 0 at the end, or a negative errno. */
ssize_t file_source_refill(struct file_source *file, struct cursor *bytes);

/* The rest of the file, as far as it is in memory. It never waits, so locks may be held. */
struct supply file_source_supply(struct file_source *file);

/* Moves the file's offset past the `sent` bytes, and frees the buffer. */
void file_source_finish(struct file_source *file, size_t sent);
