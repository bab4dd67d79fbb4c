/* One thread's way of writing to an end, or of reading from it. */
#pragma once

#include "tests/simcard/driver/connection.h"

#include <sys/uio.h>

#define MOST_PIECES 3

enum style {
    BLOCKING,
    POLLING,
    EDGE_TRIGGERED,
};

enum way {
    WAY_PLAIN,   /* send, recv */
    WAY_MESSAGE, /* sendmsg, recvmsg */
    WAY_VECTOR,  /* writev and readv, which take no flags */
    WAY_FILE,    /* nor does sendfile */
};

struct caller {
    struct end *end;
    bool writes;
    enum style style;
    enum way way;
    bool is_framed; /* a vector has a small piece on either side of its body, and else two halves */

    int epoll;
    int file;
    off_t offset; /* in the file */
    uint8_t *buffer;
    size_t length;
    size_t left;
    struct iovec pieces[MOST_PIECES];
};

/* The first group of fields must be set. */
void caller_open(struct caller *caller);
void caller_close(struct caller *caller);

/* Gives it a buffer for the calls that follow. A writer's is filled. */
void caller_load(struct caller *caller, uint8_t *buffer, size_t length);

/*
 * One call for what is `left`, which moves the end's count on. The bytes are verified, and no peer
 * may be able to reach the buffer afterwards.
 */
ssize_t caller_try(struct caller *caller, int flags);

/* For readiness, or a signal. */
void caller_wait(const struct caller *caller);

const char *caller_name(const struct caller *caller);
