#include "socket/call/control.h"

#include "base/os/pointer.h"
#include "base/real.h"
#include "base/sys.h"
#include "socket/call/options.h"
#include "socket/call/tcp_info.h"
#include "socket/core/evidence.h"
#include "socket/core/kernel.h"
#include "socket/core/mode.h"
#include "socket/life/escape.h"
#include "socket/life/handshake.h"
#include "socket/life/lookup.h"
#include "socket/shifted/input.h"
#include "socket/shifted/output.h"
#include "socket/shifted/readiness.h"

#include <limits.h>
#include <linux/sockios.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

/* A call in progress: `sock` is locked, or NULL if the descriptor has just been closed. */
struct control {
    struct socket *sock;
    int saved_errno;
    bool is_shifted;
};

static struct control begin(int fd, bool is_use)
{
    const int saved_errno = socket_enter();
    struct socket *sock = is_use ? lookup_use(fd, DETAIL_RELATIVE_USES) : lookup_find(fd);

    if (sock)
        drive_refresh(sock, CHANNEL_IN | CHANNEL_OUT);
    return (struct control){sock, saved_errno, sock && sock->spell};
}

static int end(const struct control *control, int result)
{
    const int error = result < 0 ? errno : control->saved_errno;

    if (control->sock)
        socket_unlock(control->sock);
    socket_leave(error);
    return result;
}

/* A server often changes the mode before it forks, and that does not make it the socket's user. */
static int end_mode_change(const struct control *control, int result)
{
    if (control->sock && result >= 0)
        mode_changed(control->sock);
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

/* The wait for this takes the peer's card, and a moment for its answer, but not its program. */
static bool fin_is_not_held(const struct socket *sock)
{
    return !output_is_leaving(sock);
}

static int shut_stream(struct socket *sock, int how)
{
    const bool was_dead = spell_has_both_ends(sock) || kernel_is_dead(sock->fd);

    /* Nothing else wakes a thread that has been in the kernel since before the stream. */
    if (how != SHUT_WR && sock->raw_calls[READING] > 0)
        sys_shutdown(sock->fd, SHUT_RD);
    sock->shut[WRITING] |= how != SHUT_RD;
    /* The kernel answers later bytes with a reset, which only it can do. */
    if (sock->shut[READING] && sock->shut[WRITING])
        drive_event(sock, EVENT_SHUT_BOTH);
    else if (how != SHUT_RD)
        drive_event(sock, EVENT_SHUT_WRITE);
    else
        drive_advance(sock);
    socket_changed(sock);
    /* Until the FIN is out, the kernel would accept bytes that it should answer with a reset. */
    if (sock->shut[READING] && sock->shut[WRITING])
        socket_await(sock, fin_is_not_held, socket_deadline());
    errno = ENOTCONN;
    return was_dead ? -1 : 0;
}

int control_shutdown(int fd, int how)
{
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
        return REAL(shutdown)(fd, how);

    const struct control control = begin(fd, true);
    struct socket *sock = control.sock;
    const bool is_connected = sock && sock->phase != PHASE_UNCONNECTED;

    if (is_connected && how != SHUT_WR)
        sock->shut[READING] = true;
    if (control.is_shifted)
        return end(&control, shut_stream(sock, how));
    if (is_connected && how != SHUT_RD)
        sock->shut[WRITING] = true;
    return end(&control, REAL(shutdown)(fd, how));
}

bool control_is_shut(int fd)
{
    const struct control control = begin(fd, true);

    return end(&control, control.is_shifted && control.sock->shut[WRITING]);
}

static bool is_linger(int level, int name)
{
    return level == SOL_SOCKET && name == SO_LINGER;
}

/* Only a channel's owner knows whether the kernel's SO_LINGER is the program's. */
static struct control begin_option(int fd, int level, int name)
{
    const struct control control = begin(fd, false);

    if (!control.sock || !is_linger(level, name) || !share_is_shifted_elsewhere(control.sock))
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

static bool is_guarded(const struct socket *sock)
{
    return sock->spell && sock->spell->guard.is_on;
}

static void pass_no_delay_on(struct socket *sock)
{
    sock->spell->channel->no_delay = sys_get_option(sock->fd, IPPROTO_TCP, TCP_NODELAY);
    readiness_flush(sock);
}

static bool is_class(int level, int name)
{
    return (level == IPPROTO_IP && name == IP_TOS) ||
           (level == IPPROTO_IPV6 && name == IPV6_TCLASS);
}

/* A queue pair has one class, so the connection shifts again to another. */
static void pass_class_on(struct socket *sock, int level, int name)
{
    const int wanted = IPTOS_DSCP(sys_get_option(sock->fd, level, name));

    if (sock->spell->carrier == CARRIER_RDMA && sock->attempt.follows_socket_class &&
        (wanted ? wanted : -1) != sock->attempt.traffic_class)
        drive_go_back(sock, DETAIL_NEW_CLASS);
}

/* After the kernel has accepted `value`, which may be unaligned. */
static void follow_option(struct socket *sock, int fd, int level, int name, const void *value)
{
    time_t seconds;

    if (timeout_of(level, name)) {
        memcpy(&seconds, value, sizeof seconds);
        mode_note_timeout(sock, timeout_of(level, name), seconds < 0);
    }
    sock->traits.may_clamp_mss |= level == IPPROTO_TCP && name == TCP_MAXSEG;
    if (is_mode(level, name))
        mode_changed(sock);
    if (is_guarded(sock) && is_linger(level, name)) {
        sock->spell->guard.linger = kernel_get_linger(fd);
        kernel_set_linger(fd, (struct linger){.l_onoff = 1});
    }
    if (spell_has_channel(sock->spell) && level == IPPROTO_TCP && name == TCP_NODELAY)
        pass_no_delay_on(sock);
    if (spell_has_channel(sock->spell) && is_class(level, name))
        pass_class_on(sock, level, name);
}

/* Only a key would make a difference: the program would take what it reads for deciphered. */
static int set_on_stand_in(int level)
{
    errno = ENOPROTOOPT;
    return level == SOL_TLS ? -1 : 0;
}

int control_setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    const bool harmless = options_is_always_harmless(level, name);
    const bool reroutes = options_reroutes(level, name);

    if (harmless && level == SOL_SOCKET && !reroutes && !is_mode(level, name) &&
        !is_linger(level, name))
        return REAL(setsockopt)(fd, level, name, value, length);
    if (!harmless && options_would_spoil_replay(fd, level, name))
        escape_for_good(fd, detail_of_option(level, name));

    const struct control control = begin_option(fd, level, name);
    struct socket *sock = control.sock;

    if (sock && sock->stands_in && level != SOL_SOCKET)
        return end(&control, set_on_stand_in(level));

    const int result = REAL(setsockopt)(fd, level, name, value, length);
    const bool escapes = sock && result == 0 && !harmless && options_has_effect(fd, level, name);
    const bool leaves_route = sock && result == 0 && reroutes && handshake_relies_on_route(sock);

    if (sock && result == 0)
        follow_option(sock, fd, level, name, value);
    if (escapes)
        sock->traits.bars = detail_of_option(level, name);
    end(&control, result);
    if (escapes || leaves_route)
        escape_for_good(fd, detail_of_option(level, name));
    return result;
}

static bool is_info(int level, int name)
{
    return level == IPPROTO_TCP && name == TCP_INFO;
}

static int get_option(struct socket *sock, int fd, int level, int name, void *value,
                      socklen_t *length)
{
    if (sock && level == SOL_SHUNT && name == SHUNT_RECORD) {
        if (sock->phase != PHASE_UNCONNECTED)
            socket_locate(sock);

        const struct record record = socket_snapshot(sock);

        return copy_out(value, length, &record, sizeof record);
    }
    /* An option of the same size has the kernel judge the arguments, and leaves its error alone. */
    const bool takes_error =
        sock && level == SOL_SOCKET && name == SO_ERROR && (sock->spell || sock->error);

    if (REAL(getsockopt)(fd, level, takes_error ? SO_TYPE : name, value, length) != 0)
        return -1;
    if (takes_error)
        return copy_out(value, length, &(int){drive_take_error(sock)}, sizeof(int));
    if (sock && is_guarded(sock) && is_linger(level, name))
        return copy_out(value, length, &sock->spell->guard.linger,
                        sizeof sock->spell->guard.linger);
    if (sock && is_info(level, name)) {
        drive_refresh(sock, CHANNEL_DELIVERY);
        tcp_info_amend(sock, value, *length);
    }
    return 0;
}

int control_getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    if (level != SOL_SHUNT && !is_info(level, name) &&
        !(level == SOL_SOCKET && (name == SO_LINGER || name == SO_ERROR)))
        return REAL(getsockopt)(fd, level, name, value, length);

    const struct control control = begin_option(fd, level, name);

    return end(&control, get_option(control.sock, fd, level, name, value, length));
}

static int count_queue(int fd, unsigned long request, int *bytes)
{
    const struct control control = begin(fd, true);
    struct socket *sock = control.sock;

    /* On a channel, FIONREAD is worth sparing the kernel. */
    const bool asks_kernel = !control.is_shifted || !pointer_is_readable(bytes);
    const int result = asks_kernel ? REAL(ioctl)(fd, request, bytes) : 0;

    if (control.is_shifted && result == 0) {
        if (request != SIOCINQ)
            drive_refresh(sock, CHANNEL_OUT | CHANNEL_DELIVERY);
        *bytes = (int)min_size(request == SIOCINQ ? input_available(sock) : output_unsent(sock),
                               INT_MAX);
    }
    if (sock && result == 0 && request == SIOCINQ && *bytes == 0)
        evidence_note_try(sock, true, READING);
    return end(&control, result);
}

int control_ioctl(int fd, unsigned long request, void *argument)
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
        escape_for_good(fd, DETAIL_ASYNC);
    return result;
}

int control_set_flags(int fd, int flags)
{
    const struct control control = begin(fd, false);
    const int result = end_mode_change(&control, REAL(fcntl)(fd, F_SETFL, flags));

    if (result == 0 && (flags & O_ASYNC))
        escape_for_good(fd, DETAIL_ASYNC);
    return result;
}

int control_get_name(int fd, bool of_peer, struct sockaddr *address, socklen_t *length)
{
    const struct socket *sock = fd_map_get(&table, fd);

    if (!sock || !sock->stands_in)
        return of_peer ? REAL(getpeername)(fd, address, length)
                       : REAL(getsockname)(fd, address, length);

    const union endpoint *name = of_peer ? &sock->stats.own.peer : &sock->stats.own.local;
    const int result = copy_out(address, length, name, endpoint_length(name));

    if (result == 0)
        *length = endpoint_length(name);
    return result;
}
