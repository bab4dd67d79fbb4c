#include "stream/control.h"

#include "base/real.h"
#include "base/sys.h"
#include "stream/blocking.h"
#include "stream/engine.h"
#include "stream/escape.h"
#include "stream/kernel.h"
#include "stream/options.h"
#include "stream/process.h"
#include "stream/records.h"
#include "stream/rx.h"
#include "stream/rx_take.h"
#include "stream/table.h"
#include "stream/tx.h"

#include <limits.h>
#include <linux/sockios.h>

/* A call in progress: `conn` is locked, or NULL if the descriptor has just been closed. */
struct control {
    struct conn *conn;
    int saved_errno;
    bool engaged;
};

static struct control begin(int fd, bool is_use)
{
    const int saved_errno = stream_enter();
    struct conn *conn = is_use ? table_use(fd, REASON_FORK) : table_find(fd);

    if (conn)
        conn_refresh(conn, LINK_IN | LINK_OUT);
    return (struct control){conn, saved_errno, conn && conn->phase == PHASE_ENGAGED};
}

static int end(const struct control *control, int result)
{
    const int error = result < 0 ? errno : control->saved_errno;

    if (control->conn)
        conn_unlock(control->conn);
    stream_leave(error);
    return result;
}

/* A server often changes the mode before it forks, and that does not make it the socket's user. */
static int end_mode_change(const struct control *control, int result)
{
    if (control->conn) {
        wait_forget_mode(control->conn);
        share_note_mode_change(control->conn);
    }
    return end(control, result);
}

static int copy_out(void *to, socklen_t *room, const void *from, socklen_t size)
{
    if (!room || (!to && *room > 0) || *room > INT_MAX) {
        errno = room && *room > INT_MAX ? EINVAL : EFAULT;
        return -1;
    }
    *room = (socklen_t)min_size(*room, size);
    if (*room > 0)
        memcpy(to, from, *room);
    return 0;
}

/* On RDMA the FIN follows the link's last bytes, which needs the peer's card but not its program.
 */
static bool fin_is_not_held(const struct conn *conn)
{
    return conn->tx.state != TX_CLOSED || conn->tx.shut_done;
}

static int shut_engaged(struct conn *conn, int how)
{
    struct rx *rx = &conn->rx;
    const bool was_dead = (conn->tx.shut && rx->writer_shut) || kernel_is_dead(conn->fd);

    if (how != SHUT_WR) {
        sys_shutdown(conn->fd, SHUT_RD);
        rx->shut = true;
    }
    conn->tx.shut |= how != SHUT_RD;
    /* The kernel answers later bytes with a reset, which only it can do. */
    if (rx->shut && conn->tx.shut && !rx->stop_wanted) {
        rx->stop_wanted = true;
        if (rx->state == RX_LINK && !rx->fetching)
            rx_pull(conn);
    }
    conn_advance(conn);
    conn_changed(conn);
    /* Until the FIN is out, the kernel would accept bytes that it should answer with a reset. */
    if (rx->shut)
        conn_await(conn, fin_is_not_held, escape_deadline());
    errno = ENOTCONN;
    return was_dead ? -1 : 0;
}

int stream_shutdown(int fd, int how)
{
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
        return REAL(shutdown)(fd, how);

    const struct control control = begin(fd, true);

    if (control.engaged)
        return end(&control, shut_engaged(control.conn, how));
    if (control.conn && control.conn->phase != PHASE_UNCONNECTED && how != SHUT_WR)
        control.conn->rx.shut = true;
    return end(&control, REAL(shutdown)(fd, how));
}

static bool is_linger(int level, int name)
{
    return level == SOL_SOCKET && name == SO_LINGER;
}

/* Only a link's owner knows whether the kernel's SO_LINGER is the program's. */
static struct control begin_option(int fd, int level, int name)
{
    const struct control control = begin(fd, false);

    if (!control.conn || !is_linger(level, name) || !share_is_engaged_elsewhere(control.conn))
        return control;
    end(&control, 0);
    return begin(fd, true);
}

/* The options of SOL_SOCKET that the library caches, or sets for a while itself. */
static bool is_followed(int name)
{
    return name == SO_LINGER || name == SO_RCVTIMEO_OLD || name == SO_SNDTIMEO_OLD ||
           name == SO_RCVTIMEO_NEW || name == SO_SNDTIMEO_NEW;
}

OFTEN int stream_setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    const bool harmless = option_is_harmless(level, name, value, length);

    if (!harmless)
        stream_escape(fd);
    else if (level == SOL_SOCKET && !is_followed(name))
        return REAL(setsockopt)(fd, level, name, value, length);

    const struct control control = begin_option(fd, level, name);
    struct conn *conn = control.conn;

    if (conn && conn->stands_in && level != SOL_SOCKET)
        return end(&control, 0);

    const int result = REAL(setsockopt)(fd, level, name, value, length);

    if (conn && result == 0) {
        if (!harmless)
            conn->unfit_accepted = REASON_ESCAPE;
        if (conn->tx.guarded && is_linger(level, name)) {
            conn->tx.linger = kernel_get_linger(fd);
            kernel_set_linger(fd, (struct linger){.l_onoff = 1});
        }
    }
    return level == SOL_SOCKET ? end_mode_change(&control, result) : end(&control, result);
}

static int get_option(struct conn *conn, int fd, int level, int name, void *value,
                      socklen_t *length)
{
    if (conn && level == SOL_SHUNT && name == SHUNT_RECORD) {
        if (conn->phase != PHASE_UNCONNECTED)
            records_locate(conn);

        const struct record record = records_snapshot(conn);

        return copy_out(value, length, &record, sizeof record);
    }
    if (conn && conn->tx.guarded && is_linger(level, name))
        return copy_out(value, length, &conn->tx.linger, sizeof conn->tx.linger);
    if (conn && level == SOL_SOCKET && name == SO_ERROR) {
        const int error = conn_take_error(conn);

        return copy_out(value, length, &error, sizeof error);
    }
    return REAL(getsockopt)(fd, level, name, value, length);
}

OFTEN int stream_getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    if (level != SOL_SHUNT && !(level == SOL_SOCKET && (name == SO_LINGER || name == SO_ERROR)))
        return REAL(getsockopt)(fd, level, name, value, length);

    const struct control control = begin_option(fd, level, name);

    return end(&control, get_option(control.conn, fd, level, name, value, length));
}

static int count_queue(int fd, unsigned long request, int *bytes)
{
    const struct control control = begin(fd, true);
    struct conn *conn = control.conn;

    if (!control.engaged || !bytes)
        return end(&control, REAL(ioctl)(fd, request, bytes));
    if (request != SIOCINQ)
        conn_refresh(conn, LINK_OUT | LINK_DELIVERY);
    *bytes = (int)min_size(request == SIOCINQ ? rx_available(conn) : tx_unsent(conn), INT_MAX);
    return end(&control, 0);
}

int stream_ioctl(int fd, unsigned long request, void *argument)
{
    /* The kernel ignores the upper half, which callers that pass an int leave undefined. */
    request = (unsigned)request;
    if (request == SIOCINQ || request == SIOCOUTQ || request == SIOCOUTQNSD)
        return count_queue(fd, request, argument);
    if (request == FIOASYNC && argument && *(const int *)argument)
        stream_escape(fd);
    if (request != FIONBIO)
        return REAL(ioctl)(fd, request, argument);

    const struct control control = begin(fd, false);

    return end_mode_change(&control, REAL(ioctl)(fd, request, argument));
}

int stream_set_flags(int fd, int flags)
{
    if (flags & O_ASYNC)
        stream_escape(fd);

    const struct control control = begin(fd, false);

    return end_mode_change(&control, REAL(fcntl)(fd, F_SETFL, flags));
}

int stream_get_name(int fd, bool of_peer, struct sockaddr *address, socklen_t *length)
{
    const struct conn *conn = fd_map_get(&table, fd);

    if (!conn || !conn->stands_in)
        return of_peer ? REAL(getpeername)(fd, address, length)
                       : REAL(getsockname)(fd, address, length);

    const union endpoint *name = of_peer ? &conn->facts.peer : &conn->facts.local;
    const int result = copy_out(address, length, name, endpoint_length(name));

    if (result == 0)
        *length = endpoint_length(name);
    return result;
}
