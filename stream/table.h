/* Which descriptors name which connections. Any other descriptor is none of Shunt's business. */
#pragma once

#include "base/fd_map.h"
#include "base/signals.h"
#include "stream/conn.h"
#include "stream/share.h"
#include "stream/vfork.h"

extern struct fd_map table;

/* Held while the table changes, and while a connection is made. */
extern struct lock table_lock;

static inline bool stream_tracks(int fd)
{
    return fd_map_get(&table, fd) != NULL;
}

/* Whether it is connected and has a link, or may get one. */
static inline bool stream_may_shift(int fd)
{
    const struct conn *conn = fd_map_get(&table, fd);

    return conn && !conn_is_settled(conn);
}

/* The connection that `fd` names, locked, or NULL. */
static inline struct conn *table_find(int fd)
{
    if (UNLIKELY(vfork_is_child)) {
        vfork_pass_on(fd);
        return NULL;
    }
    for (struct conn *conn; (conn = fd_map_get(&table, fd));) {
        conn_lock(conn);
        if (LIKELY(fd_map_get(&table, fd) == conn))
            return conn;
        conn_unlock(conn);
    }
    return NULL;
}

/* table_find() for a caller about to use the socket: no other process keeps a link on it. */
static inline struct conn *table_use(int fd, enum reason reason)
{
    struct conn *conn = table_find(fd);

    while (conn && UNLIKELY(conn->foreign)) {
        share_claim(conn, reason);
        conn_unlock(conn);
        conn = table_find(fd);
    }
    return conn;
}
