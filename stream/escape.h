/* Makes a socket plain TCP before something that Shunt cannot see or serve gets hold of it. */
#pragma once

#include "stream/conn.h"

/* When a hand-back that starts now and that somebody waits for must be over. */
uint64_t escape_deadline(void);

/*
 * These wait, unlocking the connection meanwhile, and reset it if `deadline` comes first. They
 * return false if it was freed in that time.
 */
bool conn_escape(struct conn *conn, enum reason reason);
bool conn_finish_escape(struct conn *conn, uint64_t deadline);
bool conn_finish_close(struct conn *conn, uint64_t deadline);

/* Waits likewise until the kernel has every byte that was written, but resets nothing. */
bool conn_finish_sending(struct conn *conn, uint64_t deadline);

/* Leaves all that remains of the link to the other processes that hold the socket. */
bool conn_finish_parting(struct conn *conn, uint64_t deadline);

/* For any descriptor. errno is kept. */
void stream_escape_for(int fd, enum reason reason);

static inline void stream_escape(int fd)
{
    stream_escape_for(fd, REASON_ESCAPE);
}

/* For every socket that a new program would inherit. */
void stream_escape_inheritable(void);

/* Only for those whose unread bytes could not follow them into a new program otherwise. */
void stream_escape_inheritable_leftovers(void);
