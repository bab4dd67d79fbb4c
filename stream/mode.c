#include "stream/mode.h"

#include "base/sys.h"
#include "stream/kernel.h"
#include "stream/share_page.h"

#include <netinet/tcp.h>

static void forget(struct conn *conn)
{
    conn->mode.blocking = BLOCKING_UNKNOWN;
    conn->mode.options_known = false;
}

/* The mode belongs to the socket, so a change in one process holds for all. */
static void heed_other_holders(struct conn *conn)
{
    if (UNLIKELY(conn->share) && conn->mode.changes != conn->share->mode_changes) {
        conn->mode.changes = conn->share->mode_changes;
        forget(conn);
    }
}

void mode_changed(struct conn *conn)
{
    forget(conn);
    if (conn->share)
        conn->share->mode_changes++;
}

bool mode_is_blocking(struct conn *conn)
{
    heed_other_holders(conn);
    if (conn->mode.blocking == BLOCKING_UNKNOWN)
        conn->mode.blocking =
            sys_fcntl(conn->fd, F_GETFL, 0) & O_NONBLOCK ? BLOCKING_NO : BLOCKING_YES;
    return conn->mode.blocking == BLOCKING_YES;
}

static const struct mode *options_of(struct conn *conn)
{
    struct mode *mode = &conn->mode;

    heed_other_holders(conn);
    if (!mode->options_known) {
        mode->receive_timeout = kernel_timeout(conn->fd, SO_RCVTIMEO);
        mode->send_timeout = kernel_timeout(conn->fd, SO_SNDTIMEO);
        mode->reports_queue = kernel_get_int(conn->fd, IPPROTO_TCP, TCP_INQ);
        mode->options_known = true;
    }
    return mode;
}

unsigned mode_expired(const struct conn *conn)
{
    return conn->share ? conn->share->expired : conn->mode.expired;
}

void mode_note_timeout(struct conn *conn, unsigned interest, bool is_negative)
{
    conn->mode.expired = (mode_expired(conn) & ~interest) | (is_negative ? interest : 0);
    if (conn->share)
        conn->share->expired = conn->mode.expired;
}

uint64_t mode_timeout(struct conn *conn, unsigned interest)
{
    const struct mode *mode = options_of(conn);

    if (mode_expired(conn) & interest)
        return 1;
    return interest == POLLIN ? mode->receive_timeout : mode->send_timeout;
}

bool mode_reports_queue(struct conn *conn)
{
    return options_of(conn)->reports_queue;
}
