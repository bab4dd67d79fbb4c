#include "stream/control.h"

#include "base/pointer.h"
#include "base/real.h"
#include "stream/engine.h"
#include "stream/escape.h"
#include "stream/hidden.h"
#include "stream/kernel.h"
#include "stream/meet.h"
#include "stream/mode.h"
#include "stream/options.h"
#include "stream/process.h"
#include "stream/readiness.h"
#include "stream/records.h"
#include "stream/rx.h"
#include "stream/rx_take.h"
#include "stream/table.h"
#include "stream/tcp_info.h"
#include "stream/tx.h"

#include <limits.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>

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
    if (control->conn && result >= 0)
        mode_changed(control->conn);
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

bool stream_is_shut(int fd)
{
    const struct control control = begin(fd, true);

    return end(&control, control.engaged && control.conn->tx.shut);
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

/* The interest that the option is the timeout of, or 0. */
static unsigned timeout_of(int level, int name)
{
    if (level == SOL_SOCKET && (name == SO_RCVTIMEO_OLD || name == SO_RCVTIMEO_NEW))
        return POLLIN;
    return level == SOL_SOCKET && (name == SO_SNDTIMEO_OLD || name == SO_SNDTIMEO_NEW) ? POLLOUT
                                                                                       : 0;
}

static bool is_mode(int level, int name)
{
    return timeout_of(level, name) || (level == IPPROTO_TCP && name == TCP_INQ);
}

static void pass_no_delay_on(struct conn *conn)
{
    conn->link->no_delay = kernel_get_int(conn->fd, IPPROTO_TCP, TCP_NODELAY);
    conn_flush(conn);
}

/* After the kernel has accepted `value`, which may be unaligned. */
static void follow_option(struct conn *conn, int fd, int level, int name, const void *value)
{
    time_t seconds;

    if (timeout_of(level, name)) {
        memcpy(&seconds, value, sizeof seconds);
        mode_note_timeout(conn, timeout_of(level, name), seconds < 0);
    }
    conn->may_clamp_mss |= level == IPPROTO_TCP && name == TCP_MAXSEG;
    if (is_mode(level, name))
        mode_changed(conn);
    if (conn->tx.guarded && is_linger(level, name)) {
        conn->tx.linger = kernel_get_linger(fd);
        kernel_set_linger(fd, (struct linger){.l_onoff = 1});
    }
    if (conn->link && level == IPPROTO_TCP && name == TCP_NODELAY)
        pass_no_delay_on(conn);
}

OFTEN int stream_setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    const bool harmless = option_is_always_harmless(level, name);
    const bool reroutes = option_reroutes(level, name);

    if (harmless && level == SOL_SOCKET && !reroutes && !is_mode(level, name) &&
        !is_linger(level, name))
        return REAL(setsockopt)(fd, level, name, value, length);
    if (!harmless && option_would_spoil_replay(fd, level, name))
        stream_escape(fd);

    const struct control control = begin_option(fd, level, name);
    struct conn *conn = control.conn;

    if (conn && conn->stands_in && level != SOL_SOCKET)
        return end(&control, 0);

    const int result = REAL(setsockopt)(fd, level, name, value, length);
    const bool escapes = conn && result == 0 && !harmless && option_has_effect(fd, level, name);
    const bool leaves_route = conn && result == 0 && reroutes && meet_relies_on_route(conn);

    if (conn && result == 0)
        follow_option(conn, fd, level, name, value);
    if (escapes)
        conn->unfit_accepted = REASON_ESCAPE;
    end(&control, result);
    if (escapes || leaves_route)
        stream_escape(fd);
    return result;
}

static bool is_info(int level, int name)
{
    return level == IPPROTO_TCP && name == TCP_INFO;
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
    /* An option of the same size has the kernel judge the arguments, and leaves its error alone. */
    const bool takes_error = conn && level == SOL_SOCKET && name == SO_ERROR &&
                             (conn->phase == PHASE_ENGAGED || conn->error);

    if (REAL(getsockopt)(fd, level, takes_error ? SO_TYPE : name, value, length) != 0)
        return -1;
    if (takes_error)
        return copy_out(value, length, &(int){conn_take_error(conn)}, sizeof(int));
    if (conn && conn->tx.guarded && is_linger(level, name))
        return copy_out(value, length, &conn->tx.linger, sizeof conn->tx.linger);
    if (conn && is_info(level, name)) {
        conn_refresh(conn, LINK_DELIVERY);
        tcp_info_amend(conn, value, *length);
    }
    return 0;
}

OFTEN int stream_getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    if (level != SOL_SHUNT && !is_info(level, name) &&
        !(level == SOL_SOCKET && (name == SO_LINGER || name == SO_ERROR)))
        return REAL(getsockopt)(fd, level, name, value, length);

    const struct control control = begin_option(fd, level, name);

    return end(&control, get_option(control.conn, fd, level, name, value, length));
}

static int count_queue(int fd, unsigned long request, int *bytes)
{
    const struct control control = begin(fd, true);
    struct conn *conn = control.conn;

    /* On a link, FIONREAD is worth sparing the kernel. */
    const bool asks_kernel = !control.engaged || !pointer_is_readable(bytes);
    const int result = asks_kernel ? REAL(ioctl)(fd, request, bytes) : 0;

    if (control.engaged && result == 0) {
        if (request != SIOCINQ)
            conn_refresh(conn, LINK_OUT | LINK_DELIVERY);
        *bytes = (int)min_size(request == SIOCINQ ? rx_available(conn) : tx_unsent(conn), INT_MAX);
    }
    if (conn && result == 0 && request == SIOCINQ && *bytes == 0)
        hidden_note_try(conn, true, false);
    return end(&control, result);
}

int stream_ioctl(int fd, unsigned long request, void *argument)
{
    /* The kernel ignores the upper half, which callers that pass an int leave undefined. */
    request = (unsigned)request;
    if (request == SIOCINQ || request == SIOCOUTQ || request == SIOCOUTQNSD)
        return count_queue(fd, request, argument);
    if (request == FIONBIO) {
        const struct control control = begin(fd, false);

        return end_mode_change(&control, REAL(ioctl)(fd, request, argument));
    }

    const int result = REAL(ioctl)(fd, request, argument);

    if (result == 0 && request == FIOASYNC && *(const int *)argument)
        stream_escape(fd);
    return result;
}

int stream_set_flags(int fd, int flags)
{
    const struct control control = begin(fd, false);
    const int result = end_mode_change(&control, REAL(fcntl)(fd, F_SETFL, flags));

    if (result == 0 && (flags & O_ASYNC))
        stream_escape(fd);
    return result;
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
