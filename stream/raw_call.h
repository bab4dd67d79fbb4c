/*
 * Counts the reads and writes that are in the kernel, where no link could wake them. While there is
 * one, its direction cannot shift. A call that never returns, because its thread was cancelled or
 * a signal handler jumped out of it, must not count for ever.
 */
#pragma once

#include "stream/conn.h"

struct raw_call {
    struct conn *conn; /* NULL if there is no such call */
    uint64_t generation;
    bool is_write;
};

extern __thread struct raw_call raw_call;
extern __thread bool raw_call_thread_is_known;

/* Once, before the first call. */
void raw_call_start(void);

void raw_call_learn_thread(void);

static inline unsigned *raw_count_of(struct conn *conn, bool is_write)
{
    return is_write ? &conn->raw_writers : &conn->raw_readers;
}

static inline void raw_call_begin(struct conn *conn, bool is_write)
{
    if (UNLIKELY(!raw_call_thread_is_known))
        raw_call_learn_thread();
    raw_call = (struct raw_call){conn, conn->generation, is_write};
    ++*raw_count_of(conn, is_write);
}

/* `conn` is locked, but may be another socket by now. False in that case. */
static inline bool raw_call_end(struct conn *conn, uint64_t generation, bool is_write)
{
    unsigned *count = raw_count_of(conn, is_write);

    raw_call.conn = NULL;
    if (conn->generation != generation)
        return false;
    /* A fault's handler may have forked, and the child has forgotten this call. */
    *count -= *count > 0;
    return true;
}

/* The program is making a new call, so those that handlers have interrupted are probably over. */
void raw_call_write_off(struct conn *conn, bool is_write);

void raw_call_after_fork(struct conn *conn);
