/* poll()'s view of an engaged connection. Events and interests are POLL bits, which epoll shares.
 */
#pragma once

#include "stream/conn.h"

#include <poll.h>

#define POLL_READABLE (POLLIN | POLLRDNORM)
#define POLL_WRITABLE (POLLOUT | POLLWRNORM)

/* All that is true now, of `interest`, POLLERR and POLLHUP. */
unsigned conn_events(struct conn *conn, unsigned interest);

/*
 * Makes conn_doorbell() readable, or has the watchers told, at the next change that concerns
 * `interest`. The caller then looks at the events once more before it sleeps.
 */
void conn_arm(struct conn *conn, unsigned interest);

/* After conn_doorbell() was readable. */
void conn_drain(struct conn *conn);

/* -1 if only the watchers' notices are to be waited for. */
static inline int conn_doorbell(const struct conn *conn)
{
    return conn_has_live_link(conn) ? conn->link->fd : -1;
}

/* A thread is about to wait, so nothing is to be gained by holding bytes back. */
static inline void conn_flush(struct conn *conn)
{
    if (conn_has_live_link(conn) && conn->link->holding)
        conn->link->ops->flush(conn->link);
}

/* A write has found no room: edge-triggered waiters are owed an event when there is some. */
void conn_note_full(struct conn *conn);
