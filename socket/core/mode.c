#include "socket/core/mode.h"

#include "base/sys.h"
#include "socket/core/kernel.h"
#include "socket/core/share.h"

#include <netinet/tcp.h>

static void forget(struct socket *sock)
{
    sock->mode.blocking = BLOCKING_UNKNOWN;
    sock->mode.options_known = false;
}

/* The mode belongs to the socket, so a change in one process holds for all. */
static void follow_other_holders(struct socket *sock)
{
    if (UNLIKELY(sock->share) && sock->mode.changes != sock->share->mode_changes) {
        sock->mode.changes = sock->share->mode_changes;
        forget(sock);
    }
}

void mode_changed(struct socket *sock)
{
    forget(sock);
    if (sock->share)
        sock->share->mode_changes++;
}

void mode_distrust(struct socket *sock)
{
    if (share_is_exposed(sock))
        sock->mode.blocking = BLOCKING_UNKNOWN;
}

bool mode_is_blocking(struct socket *sock)
{
    follow_other_holders(sock);
    if (sock->mode.blocking == BLOCKING_UNKNOWN)
        sock->mode.blocking =
            sys_fcntl(sock->fd, F_GETFL, 0) & O_NONBLOCK ? BLOCKING_NO : BLOCKING_YES;
    return sock->mode.blocking == BLOCKING_YES;
}

static const struct mode *options_of(struct socket *sock)
{
    struct mode *mode = &sock->mode;

    follow_other_holders(sock);
    if (!mode->options_known) {
        mode->receive_timeout = kernel_timeout(sock->fd, SO_RCVTIMEO);
        mode->send_timeout = kernel_timeout(sock->fd, SO_SNDTIMEO);
        mode->reports_queue = sys_get_option(sock->fd, IPPROTO_TCP, TCP_INQ);
        mode->options_known = true;
    }
    return mode;
}

unsigned mode_expired(const struct socket *sock)
{
    return sock->share ? sock->share->expired : sock->mode.expired;
}

void mode_note_timeout(struct socket *sock, unsigned interest, bool is_negative)
{
    sock->mode.expired = (mode_expired(sock) & ~interest) | (is_negative ? interest : 0);
    if (sock->share)
        sock->share->expired = sock->mode.expired;
}

uint64_t mode_timeout(struct socket *sock, unsigned interest)
{
    const struct mode *mode = options_of(sock);

    if (mode_expired(sock) & interest)
        return 1;
    return interest == POLLIN ? mode->receive_timeout : mode->send_timeout;
}

bool mode_reports_queue(struct socket *sock)
{
    return options_of(sock)->reports_queue;
}
