/* A message on a Unix socket, with at most one descriptor attached by SCM_RIGHTS. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct rights_received {
    ssize_t length; /* or -1, with errno */
    int file;       /* close-on-exec, or -1 */
    bool cut_short; /* a descriptor was attached that has not come */
};

/* `file` may be -1. Never raises SIGPIPE. */
ssize_t rights_send(int fd, const void *bytes, size_t size, int file, int flags);

struct rights_received rights_receive(int fd, void *bytes, size_t size, int flags);
