/*
 * Programs count on the kernel's deep buffers: two that both write before they read would hang in
 * a link's window. So a window that stays full with no byte consumed leads to a hand-back.
 */
#pragma once

#include "stream/conn.h"

/* A writer has found the window full and is going to wait, in a call or elsewhere. */
void stall_watch(struct conn *conn);

/* On the service thread. */
void stall_check(struct conn *conn, uint64_t now);
