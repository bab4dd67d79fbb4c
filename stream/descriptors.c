#include "stream/descriptors.h"

#include "base/real.h"
#include "base/self.h"
#include "base/signals.h"
#include "stream/close.h"
#include "stream/engine.h"
#include "stream/escape.h"
#include "stream/kernel.h"
#include "stream/meet.h"
#include "stream/mode.h"
#include "stream/process.h"
#include "stream/records.h"
#include "stream/report.h"
#include "stream/table.h"

#include <errno.h>

OFTEN_DATA struct fd_map table;
OFTEN_DATA struct lock table_lock;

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
static OFTEN struct conn *add(int fd)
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

OFTEN void stream_track(int fd, bool is_sdp)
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

OFTEN bool stream_is_sdp(int fd)
{
    const struct conn *conn = fd_map_get(&table, fd);

    return conn && conn->is_sdp;
}

OFTEN bool stream_has_been_connected(int fd)
{
    const struct conn *conn = fd_map_get(&table, fd);

    return conn && conn->phase != PHASE_UNCONNECTED;
}

/* Whether the kernel would give the same address back, so that it need not be asked. */
static bool is_definite(const union endpoint *endpoint)
{
    const struct sockaddr_in6 *v6 = &endpoint->v6;

    if (endpoint->any.sa_family == AF_INET)
        return endpoint->v4.sin_addr.s_addr != htonl(INADDR_ANY);
    return endpoint->any.sa_family == AF_INET6 && !IN6_IS_ADDR_UNSPECIFIED(&v6->sin6_addr) &&
           !IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr) && v6->sin6_scope_id == 0;
}

/* A short connection costs no system call, so its own address is looked up only on need. */
static OFTEN void begin(struct conn *conn, bool connected)
{
    if (report_is_wanted() || settings.log || (conn->facts.accepted && config_has_rules()))
        records_locate(conn);
    if (connected && !is_definite(&conn->facts.peer))
        kernel_peer_address(conn->fd, &conn->facts.peer);
    conn->connected = conn->must_report = connected;
    conn->phase = PHASE_COUNTING;
    conn_set_reason(conn, REASON_SHORT);
    meet_apply_rules(conn);
    records_publish_new(conn);
}

OFTEN void stream_connecting(int fd, const struct sockaddr *peer, socklen_t length, bool done)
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

OFTEN void stream_accepted(int listener, int fd, const struct sockaddr *peer, socklen_t length)
{
    const int saved_errno = stream_enter();
    struct conn *conn = table_find(listener);
    const enum reason unfit = conn ? conn->unfit_accepted : REASON_NONE;
    const bool is_sdp = conn && conn->is_sdp;
    const bool may_clamp_mss = !conn || conn->may_clamp_mss;
    const unsigned expired = conn ? mode_expired(conn) : 0;

    if (conn)
        conn_unlock(conn);
    /* A listener from another program is not in the table, yet what it accepts is new. */
    const bool is_tcp =
        conn || (!stream_is_inert() && kernel_get_int(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP);
    if (is_tcp && stream_start() && (conn = add(fd))) {
        conn->unfit = unfit ? unfit : conn->unfit;
        conn->is_sdp = is_sdp;
        conn->may_clamp_mss = may_clamp_mss;
        conn->mode.expired = expired;
        conn->facts.accepted = 1;
        endpoint_set(&conn->facts.peer, peer, length);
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

/* Whether nobody else knows of it, so that closing it is only a matter of freeing it. */
static bool is_solitary(const struct conn *conn)
{
    return (conn->phase != PHASE_ENGAGED) & (conn->descriptors == 1) & (conn->calls == 0) &
           !conn->served & !conn->share & !conn->watchers.first & !conn->closed;
}

static OFTEN bool drop_if_solitary(int fd)
{
    signals_defer();
    lock_take(&table_lock);

    struct conn *conn = table_find(fd);
    const bool drops = conn && is_solitary(conn);

    if (drops) {
        fd_map_clear(&table, fd);
        conn->descriptors = 0;
        conn->closed = true;
        conn_free(conn);
    }
    if (conn)
        conn_unlock(conn);
    lock_release(&table_lock);
    signals_resume();
    return drops;
}

OFTEN void stream_forget(int fd)
{
    if (!stream_tracks(fd) || (!self_was_lent && !report_is_wanted() && drop_if_solitary(fd)) ||
        self_is_borrowed())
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
