/*
 * The short way for one buffer on a link in good order. Both calls return the bytes moved, or 0 if
 * nothing has happened and the call must go the long way of io.h. They keep errno.
 */
#pragma once

#include "base/pointer.h"
#include "stream/io.h"
#include "stream/process.h"
#include "stream/rx_take.h"
#include "stream/spin.h"
#include "stream/table.h"
#include "stream/tx.h"

#include <pthread.h>

/* Goes on with a send of which the link has taken only `sent` bytes. Returns the total. */
size_t stream_send_rest(struct conn *conn, const char *bytes, size_t length, int flags,
                        size_t sent);

/* The connection that `fd` names, locked and with signals deferred, if it is steady. */
static HOT_INLINE struct conn *enter_steady(int fd)
{
    struct conn *conn = fd_map_get(&table, fd);

    if (!conn || conn->phase != PHASE_ENGAGED)
        return NULL;
    pthread_testcancel();
    signals_defer();
    conn_lock(conn);
    if (LIKELY(atomic_load_explicit(&table.slots[fd], memory_order_relaxed) == conn &&
               conn->steady && !conn->foreign))
        return conn;
    conn_unlock(conn);
    signals_resume();
    return NULL;
}

static HOT_INLINE size_t stream_send_at_once(int fd, const char *bytes, size_t length, int flags)
{
    struct conn *conn = flags & SEND_FLAGS_OF_NOTE ? NULL : enter_steady(fd);

    if (!conn)
        return 0;

    const int saved_errno = errno;
    struct link *link = conn->link;
    size_t count = 0;

    spin_count_write();
    if (LIKELY(tx_writes_link(&conn->tx) && length > 0 && length < conn->short_way_limit &&
               !pointer_is_null(bytes)))
        count = link->ops->send_buffer(link, bytes, length);
    if (LIKELY(count > 0)) {
        tx_count_copied(conn, count);
        if (UNLIKELY(count < length))
            count = stream_send_rest(conn, bytes, length, flags, count);
    }
    conn_unlock(conn);
    stream_leave(saved_errno);
    return count;
}

static HOT_INLINE size_t stream_receive_at_once(int fd, char *to, size_t room, int flags)
{
    struct conn *conn = flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL) ? NULL : enter_steady(fd);

    if (!conn)
        return 0;

    const int saved_errno = errno;
    struct link *link = conn->link;
    const bool gathers = UNLIKELY(spin_count_read()) && link->arrived == link->consumed &&
                         conn->mode.blocking == BLOCKING_YES && flags == 0;
    size_t count = 0;

    if (LIKELY(!gathers && rx_needs_only_link(&conn->rx) && !pointer_is_null(to)))
        count = link->ops->receive_buffer(link, to, room);
    if (LIKELY(count > 0))
        rx_count_copied(conn, count);
    conn_unlock(conn);
    stream_leave(saved_errno);
    if (UNLIKELY(gathers))
        spin_let_writes_gather();
    return count;
}
