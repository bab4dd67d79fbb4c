/*
 * The safety net behind hidden.h: bytes that no call comes for go back to TCP, where a wait or a
 * read past libc will find them.
 */
#pragma once

#include "stream/conn.h"

/* On the service thread, whenever something may have come for the program. */
void neglect_check(struct conn *conn, uint64_t now);
