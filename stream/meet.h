/* Decides when a connection is busy, and has a carrier find it a link. */
#pragma once

#include "stream/conn.h"

/* Each data call counts as at least this many bytes. */
#define MEET_CALL_EFFORT 8192

/* For a connection that has just been made. */
void meet_apply_rules(struct conn *conn);

/* Starts a meeting, if it is still counting and the socket is connected. */
void meet_begin(struct conn *conn);

/* After a call that has moved `bytes` over TCP. */
static inline void meet_count(struct conn *conn, size_t bytes)
{
    if (conn->phase != PHASE_COUNTING)
        return;
    conn->effort += bytes > MEET_CALL_EFFORT ? bytes : MEET_CALL_EFFORT;
    if (conn->effort / MEET_CALL_EFFORT >= settings.shift_after)
        meet_begin(conn);
}

/* Keeps a connection that is not engaged on TCP for good. */
void meet_never(struct conn *conn, enum reason reason);

/* A meeting, or the link that it brought, came to nothing. It may try again when next busy. */
void meet_failed(struct conn *conn, enum reason reason, bool may_retry);

/* Whether it is on RDMA, or may be about to be, because its route was found to be clear. */
bool meet_relies_on_route(const struct conn *conn);

/* The service thread's part. It unlocks the connection while a carrier works. */
void meet_tend(struct conn *conn);

/* While held, no meeting starts and no link is taken on. Holds nest. */
void meet_hold(void);
void meet_release(void);

/* Has the carriers let go of their descriptors and tasks. */
void meet_rest(void);

void meet_after_fork(void);
