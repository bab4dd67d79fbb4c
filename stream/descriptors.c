#include "stream/descriptors.h"

#include "base/real.h"
#include "base/self.h"
#include "base/signals.h"
#include "stream/close.h"
#include "stream/engine.h"
#include "stream/escape.h"
#include "stream/kernel.h"
#include "stream/meet.h"
#include "stream/process.h"
#include "stream/records.h"
#include "stream/table.h"

#include <errno.h>

struct fd_map table;
struct lock table_lock;

static _Atomic int highest_copy;

/* `still_open` is false if the program closed it behind the library's back. */
static void drop(int fd, bool still_open)
{
    lock_take(&table_lock);
    struct conn *conn = table_find(fd);
    if (conn) {
        fd_map_set(&table, fd, NULL);
        conn->descriptors--;
        if (conn->fd == fd && (conn->descriptors > 0 || !still_open))
            conn_move(conn, conn->descriptors > 0 ? fd_map_find(&table, 0, conn) : -1);
    }
    lock_release(&table_lock);
    if (!conn)
        return;
    if (conn->descriptors > 0)
        conn_tell(conn, CHANGE_DESCRIPTOR_CLOSED, fd);
    else
        conn_lose_last_descriptor(conn);
    conn_unlock(conn);
}

/* A locked connection for a descriptor that the kernel has just given out, or NULL. */
static struct conn *add(int fd)
{
    if (stream_tracks(fd))
        drop(fd, false);
    lock_take(&table_lock);
    struct conn *conn = conn_new(fd);
    if (conn && fd_map_set(&table, fd, conn)) {
        conn->descriptors = 1;
    } else if (conn) {
        conn->closed = true;
        conn_free_if_done(conn);
        conn_unlock(conn);
        conn = NULL;
    }
    lock_release(&table_lock);
    if (conn && fd <= STDERR_FILENO)
        conn->unfit = REASON_ESCAPE;
    return conn;
}

void stream_track(int fd, bool is_sdp)
{
    if (!stream_start())
        return;

    const int saved_errno = stream_enter();
    struct conn *conn = add(fd);

    if (conn) {
        conn->is_sdp = is_sdp;
        conn_unlock(conn);
    }
    stream_leave(saved_errno);
}

bool stream_is_sdp(int fd)
{
    const struct conn *conn = fd_map_get(&table, fd);

    return conn && conn->is_sdp;
}

static void read_address(union endpoint *endpoint, int fd, __typeof__(&getsockname) call)
{
    union endpoint raw;
    socklen_t length = sizeof raw;

    if (call(fd, &raw.any, &length) == 0)
        endpoint_set(endpoint, &raw.any, length);
}

static void begin(struct conn *conn, bool connected)
{
    read_address(&conn->facts.local, conn->fd, REAL(getsockname));
    if (connected)
        read_address(&conn->facts.peer, conn->fd, REAL(getpeername));
    conn->connected = conn->must_report = connected;
    conn->phase = PHASE_COUNTING;
    conn_set_reason(conn, REASON_SHORT);
    meet_apply_rules(conn);
    records_publish_new(conn);
}

void stream_connecting(int fd, const struct sockaddr *peer, socklen_t length, bool done)
{
    const int saved_errno = stream_enter();
    struct conn *conn = table_find(fd);

    if (conn && conn->phase == PHASE_UNCONNECTED) {
        endpoint_set(&conn->facts.peer, peer, length);
        begin(conn, done);
    } else if (conn && !done && !conn->foreign) {
        /* The kernel's counters still hold the first attempt. */
        meet_never(conn, REASON_ESCAPE);
    }
    if (conn)
        conn_unlock(conn);
    stream_leave(saved_errno);
}

void stream_disconnecting(int fd)
{
    const int saved_errno = stream_enter();
    struct conn *conn = table_use(fd, REASON_ESCAPE);

    if (conn) {
        if (conn->phase == PHASE_ENGAGED) {
            conn_reset(conn, REASON_ESCAPE);
            conn->rx.leftover.head = conn->rx.leftover.tail;
        }
        conn_escape(conn, REASON_ESCAPE);
        conn_unlock(conn);
    }
    stream_leave(saved_errno);
}

void stream_accepted(int listener, int fd)
{
    const int saved_errno = stream_enter();
    struct conn *conn = table_find(listener);
    const enum reason unfit = conn ? conn->unfit_accepted : REASON_NONE;
    const bool is_sdp = conn && conn->is_sdp;

    if (conn)
        conn_unlock(conn);
    /* A listener from another program is not in the table, yet what it accepts is new. */
    const bool is_tcp =
        conn || (!stream_is_inert() && kernel_get_int(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP);
    if (is_tcp && stream_start() && (conn = add(fd))) {
        conn->unfit = unfit ? unfit : conn->unfit;
        conn->is_sdp = is_sdp;
        conn->facts.accepted = 1;
        begin(conn, true);
        conn_unlock(conn);
    }
    stream_leave(saved_errno);
}

void stream_copied(int fd, int copy)
{
    for (int seen = highest_copy;
         copy > seen && !atomic_compare_exchange_weak(&highest_copy, &seen, copy);)
        ;
    if ((!stream_tracks(fd) && !stream_tracks(copy)) || self_is_borrowed())
        return;

    const int saved_errno = stream_enter();

    drop(copy, false);
    lock_take(&table_lock);
    struct conn *conn = table_find(fd);
    const bool listed = conn && fd_map_set(&table, copy, conn);
    if (conn) {
        conn->descriptors += listed;
        conn_unlock(conn);
    }
    lock_release(&table_lock);
    /* stdio reads and writes the first three without a call that Shunt could see. */
    if (conn && (!listed || copy <= STDERR_FILENO))
        stream_escape(fd);
    stream_leave(saved_errno);
}

void stream_forget(int fd)
{
    if (!stream_tracks(fd) || self_is_borrowed())
        return;

    const int saved_errno = stream_enter();

    drop(fd, true);
    stream_leave(saved_errno);
}

int stream_next(int fd)
{
    for (const int end = stream_end(); fd < end; fd++)
        if (stream_tracks(fd))
            return fd;
    return -1;
}

int stream_end(void)
{
    return fd_map_end(&table);
}

int stream_highest_seen(void)
{
    return highest_copy >= stream_end() ? highest_copy : stream_end() - 1;
}
