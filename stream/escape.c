#include "stream/escape.h"

#include "base/clock.h"
#include "base/self.h"
#include "base/sys.h"
#include "stream/close.h"
#include "stream/descriptors.h"
#include "stream/engine.h"
#include "stream/kernel.h"
#include "stream/process.h"
#include "stream/rx.h"
#include "stream/rx_take.h"
#include "stream/stand_in.h"
#include "stream/table.h"
#include "stream/tx.h"
#include "stream/vfork.h"

uint64_t escape_deadline(void)
{
    return clock_now() + settings.handback_timeout_ms * MILLISECOND;
}

static bool is_disengaged(const struct conn *conn)
{
    return conn->phase != PHASE_ENGAGED;
}

static bool has_no_link(const struct conn *conn)
{
    return !conn->link || conn->fd < 0;
}

/* The kernel's buffer may start smaller than the window that it must now take over. */
static bool await_flush(struct conn *conn, bool (*done)(const struct conn *conn), uint64_t deadline)
{
    if (!conn_await(conn, has_no_link, deadline))
        return false;
    if (!is_disengaged(conn) && conn->fd >= 0 && spill_length(&conn->tx.backlog) > 0) {
        kernel_widen(conn->fd);
        conn_advance(conn);
    }
    return conn_await(conn, done, deadline);
}

/* A socket can be read to its end once its FIN is here, or waits only behind unread bytes. */
static bool can_be_read_out(const struct rx *rx)
{
    return rx->fin_seen || (rx->writer_closed && rx_before_shift(rx));
}

static bool can_escape(const struct conn *conn)
{
    return is_disengaged(conn) || (!conn->link && tx_is_flushed(&conn->tx) &&
                                   (rx_is_plain(&conn->rx) || can_be_read_out(&conn->rx)));
}

static void clear_residue(struct conn *conn)
{
    if (!can_escape(conn))
        conn_reset(conn, REASON_TIMEOUT);
    if (!rx_is_plain(&conn->rx) && !stand_in_install(conn)) {
        conn_reset(conn, REASON_ESCAPE);
        conn->rx.leftover.head = conn->rx.leftover.tail;
    }
    /* Whoever reads next will not get this error, and must not find a clean end in its place. */
    if (conn->error)
        kernel_reset(conn->fd);
    conn->error = 0;
    service_wake(&conn->task);
}

bool conn_finish_escape(struct conn *conn, uint64_t deadline)
{
    if (conn->closed)
        return conn_finish_close(conn, deadline) && conn_await(conn, is_disengaged, deadline);
    if (!await_flush(conn, can_escape, deadline))
        return false;
    if (!is_disengaged(conn) && !conn->closed)
        clear_residue(conn);
    return conn_await(conn, is_disengaged, escape_deadline());
}

bool conn_escape(struct conn *conn, enum reason reason)
{
    conn_hand_back(conn, reason);
    return conn_finish_escape(conn, escape_deadline());
}

static bool has_sent_all(const struct conn *conn)
{
    return is_disengaged(conn) || (!conn->link && tx_is_flushed(&conn->tx));
}

bool conn_finish_sending(struct conn *conn, uint64_t deadline)
{
    return await_flush(conn, has_sent_all, deadline);
}

bool conn_finish_parting(struct conn *conn, uint64_t deadline)
{
    if (!await_flush(conn, is_disengaged, deadline))
        return false;
    if (is_disengaged(conn))
        return true;
    conn_reset(conn, REASON_TIMEOUT);
    return conn_await(conn, is_disengaged, escape_deadline());
}

static bool close_is_over(const struct conn *conn)
{
    return !conn_needs_socket(conn);
}

bool conn_finish_close(struct conn *conn, uint64_t deadline)
{
    const bool is_shared = conn->share && !conn->tx.closing;

    if (!(is_shared ? conn_finish_parting(conn, deadline)
                    : await_flush(conn, close_is_over, deadline)))
        return false;
    /* If it was only lingering, the kernel has every byte and goes on by itself. */
    conn->lingering = false;
    if (conn_needs_socket(conn))
        conn_reset(conn, REASON_TIMEOUT);
    conn_let_go(conn);
    if (conn->served)
        service_wake(&conn->task);
    return true;
}

void stream_escape_for(int fd, enum reason reason)
{
    struct conn *conn = fd_map_get(&table, fd);

    if (!conn || (conn->phase == PHASE_PLAIN && !conn->foreign && !conn->stands_in))
        return;
    if (self_is_borrowed()) {
        vfork_pass_on(fd);
        return;
    }

    const int saved_errno = stream_enter();

    conn = table_use(fd, reason);
    if (conn) {
        conn_escape(conn, reason);
        conn_unlock(conn);
    }
    stream_leave(saved_errno);
}

static bool is_inheritable(int fd)
{
    return !(sys_fcntl(fd, F_GETFD, 0) & FD_CLOEXEC);
}

static void mark_inheritable(void)
{
    for (int fd = stream_next(0); fd >= 0; fd = stream_next(fd + 1))
        if (is_inheritable(fd))
            vfork_pass_on(fd);
}

static void escape_inheritable(void)
{
    /* All hand-backs are asked for first, so that they take one round trip together. */
    for (int fd = stream_next(0); fd >= 0; fd = stream_next(fd + 1)) {
        struct conn *conn = is_inheritable(fd) ? table_use(fd, REASON_ESCAPE) : NULL;

        if (conn) {
            conn_hand_back(conn, REASON_ESCAPE);
            conn_unlock(conn);
        }
    }
    const uint64_t deadline = escape_deadline();
    for (int fd = stream_next(0); fd >= 0; fd = stream_next(fd + 1)) {
        struct conn *conn = table_find(fd);

        if (!conn)
            continue;
        if (conn->phase == PHASE_ENGAGED && is_inheritable(fd))
            conn_finish_escape(conn, deadline);
        conn_unlock(conn);
    }
}

void stream_escape_inheritable(void)
{
    if (stream_next(0) < 0)
        return;

    const int saved_errno = stream_enter();

    if (self_is_borrowed())
        mark_inheritable();
    else
        escape_inheritable();
    stream_leave(saved_errno);
}

void stream_escape_inheritable_leftovers(void)
{
    for (int fd = stream_next(0); fd >= 0; fd = stream_next(fd + 1)) {
        struct conn *conn = table_find(fd);

        if (!conn)
            continue;
        conn_refresh(conn, LINK_IN);
        if (conn->phase == PHASE_ENGAGED && spill_length(&conn->rx.leftover) > 0 &&
            is_inheritable(fd) && kernel_input_ended(fd) && rx_available(conn) <= STAND_IN_SIZE)
            conn_escape(conn, REASON_FORK);
        conn_unlock(conn);
    }
}
