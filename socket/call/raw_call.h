/*
 * Counts the reads and writes that are in the kernel, where no channel could wake them. While there
 * is one, its direction cannot shift. A call that never returns, because its thread was cancelled
 * or a signal handler jumped out of it, must not count for ever.
 */
#pragma once

#include "socket/core/socket.h"

struct raw_call {
    struct socket *sock; /* NULL if there is no such call */
    uint64_t generation;
    enum direction direction;
};

extern __thread struct raw_call raw_call;
extern __thread bool raw_call_thread_is_known;

/* Once, before the first call. */
void raw_call_start(void);

void raw_call_learn_thread(void);

static inline void raw_call_begin(struct socket *sock, enum direction direction)
{
    if (UNLIKELY(!raw_call_thread_is_known))
        raw_call_learn_thread();
    raw_call = (struct raw_call){sock, sock->generation, direction};
    sock->raw_calls[direction]++;
}

/* `sock` is locked, but may be another socket by now. False in that case. */
static inline bool raw_call_end(struct socket *sock, uint64_t generation, enum direction direction)
{
    unsigned *count = &sock->raw_calls[direction];

    raw_call.sock = NULL;
    if (sock->generation != generation)
        return false;
    /* A fault's handler may have forked, and the child has forgotten this call. */
    *count -= *count > 0;
    return true;
}

/* The program is making a new call, so those that handlers have interrupted are probably over. */
void raw_call_write_off(struct socket *sock, enum direction direction);

void raw_call_after_fork(struct socket *sock);
