/*
 * Programs count on the kernel's deep buffers: two that both write before they read would hang in
 * a link's window. So a window that stays full with no byte consumed leads to a hand-back. So
 * does room that a refused writer never comes for, since it may be waiting past libc.
 */
#pragma once

#include "stream/conn.h"

/* A writer has found the window full and is going to wait, in a call or elsewhere. */
void stall_watch(struct conn *conn);

/* The same for a write that fails with EAGAIN. A non-blocking one may be followed by any wait. */
void stall_watch_refusal(struct conn *conn, bool is_non_blocking);

/* On the service thread. */
void stall_check(struct conn *conn, uint64_t now);
