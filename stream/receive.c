/* The recv() family, with the kernel's answers. */
#include "base/real.h"
#include "stream/blocking.h"
#include "stream/call.h"
#include "stream/close.h"
#include "stream/engine.h"
#include "stream/hidden.h"
#include "stream/kernel.h"
#include "stream/mode.h"
#include "stream/process.h"
#include "stream/readiness.h"
#include "stream/rx_take.h"
#include "stream/table.h"

#include <limits.h>

/* The kernel has these, if anyone does: a writer hands back before it sends urgent data. */
#define KERNEL_ONLY_FLAGS (MSG_OOB | MSG_ERRQUEUE)

static enum link_take take_of(int flags)
{
    return flags & MSG_PEEK ? LINK_PEEK : flags & MSG_TRUNC ? LINK_DISCARD : LINK_CONSUME;
}

/* Reads what the peer has advertised straight into the program's buffer. */
static size_t fetch(struct conn *conn, struct cursor *to)
{
    struct loan loan = {.base = to->at, .length = to->piece};
    struct wait wait = {.conn = conn, .interest = POLLIN};

    if (!conn->link->ops->fetch(conn->link, &loan))
        return 0;
    conn->rx.fetching = true;
    for (conn_refresh(conn, LINK_IN); loan.open; conn_refresh(conn, LINK_IN))
        wait_step_firmly(&wait, false);
    wait_succeeded(&wait);
    conn->rx.fetching = false;
    cursor_skip(to, loan.done);
    rx_count(conn, PATH_ZCOPY, loan.done);
    conn_advance(conn);
    conn_wake(conn);
    return loan.done;
}

static bool advert_is_next(const struct conn *conn)
{
    return conn->phase == PHASE_ENGAGED && rx_reads_link(&conn->rx) && conn->link->advertised > 0;
}

static ssize_t take_some(struct conn *conn, struct cursor *to, enum link_take take)
{
    size_t total = 0;

    for (;;) {
        const ssize_t count = rx_take(conn, to, take);

        total += count > 0 ? (size_t)count : 0;
        if (to->left == 0 || !advert_is_next(conn))
            return call_result(conn, total, count);
        if (take != LINK_CONSUME) {
            conn->link->ops->decline(conn->link);
            return call_result(conn, total, count);
        }

        const size_t fetched = fetch(conn, to);

        total += fetched;
        if (to->left == 0 || (fetched == 0 && advert_is_next(conn)))
            return call_result(conn, total, -EAGAIN);
    }
}

/* These calls take nothing, so each try starts afresh. */
static ssize_t try_peek(struct conn *conn, const struct io *io)
{
    struct cursor to = io->bytes;

    if (conn->phase != PHASE_ENGAGED)
        return -ERESTART;
    if (to.left == 0)
        return conn_events(conn, POLLIN) ? 0 : -EAGAIN;

    const bool has_ended = conn_events(conn, POLLIN | POLLRDHUP) & POLLRDHUP;
    const ssize_t count = io->flags & MSG_TRUNC ? (ssize_t)min_size(rx_available(conn), to.left)
                                                : take_some(conn, &to, LINK_PEEK);

    if (count == 0 && !has_ended)
        return -EAGAIN;
    if (count > 0 && (size_t)count < io->bytes.left && (io->flags & MSG_WAITALL) && !has_ended &&
        wait_is_allowed(conn, io->flags))
        return -EAGAIN;
    return count;
}

static ssize_t peek(struct wait *wait, const struct io *io)
{
    ssize_t count;

    while ((count = try_peek(wait->conn, io)) == -EAGAIN) {
        const int verdict = wait_step(wait);

        if (verdict != 0) {
            struct cursor to = io->bytes;

            count = to.left > 0 && wait->conn->phase == PHASE_ENGAGED && !(io->flags & MSG_TRUNC)
                        ? take_some(wait->conn, &to, LINK_PEEK)
                        : 0;
            /* Whatever wakes an empty read ends it well. */
            return count > 0 || (io->bytes.left == 0 && !io->faults && wait->deadline) ? count
                                                                                       : verdict;
        }
    }
    return count;
}

static ssize_t try_read(struct conn *conn, struct io *io)
{
    conn_refresh(conn, LINK_IN);
    if (LIKELY(conn->steady && rx_needs_only_link(&conn->rx) && !conn->link->advertised)) {
        const size_t count = rx_take_link(conn, &io->bytes, take_of(io->flags));

        return count > 0 ? (ssize_t)count : -EAGAIN;
    }
    call_reclaim(conn);
    raw_call_write_off(conn, false);

    const ssize_t count = take_some(conn, &io->bytes, take_of(io->flags));

    hidden_note_try(conn, count == -EAGAIN, false);
    if (count > 0)
        meet_count(conn, (size_t)count);
    /* The read may have reached the end of the link's bytes, or of the leftover. */
    conn_advance(conn);
    return count;
}

static ssize_t read_and_wait(struct wait *wait, struct io *io)
{
    size_t total = 0;
    ssize_t count;

    do {
        count = try_read(wait->conn, io);
        if (count > 0) {
            total += (size_t)count;
            wait_succeeded(wait);
            if (io->bytes.left == 0 || !(io->flags & MSG_WAITALL))
                return (ssize_t)total;
        } else if (count == -EAGAIN) {
            const int verdict = wait_step(wait);

            count = verdict == 0 ? 1 : verdict;
        }
    } while (count > 0);
    return call_result(wait->conn, total, count);
}

/* As in the kernel, the bad buffer matters only once there is a byte for it. */
static ssize_t read_up_to_fault(struct wait *wait, struct io *io)
{
    struct conn *conn = wait->conn;
    const ssize_t verdict = peek(wait, &(struct io){.flags = io->flags, .faults = true});

    if (verdict < 0)
        return verdict;
    if (rx_available(conn) > io->bytes.left)
        return -EFAULT;
    if (io->bytes.left == 0)
        return -conn_take_error(conn);
    return take_some(conn, &io->bytes, take_of(io->flags));
}

/* TCP_INQ counts a FIN as a byte, so that a reader goes on until it has seen the end. */
static int queue_of(struct conn *conn)
{
    if (conn->phase != PHASE_ENGAGED)
        return (int)kernel_unread(conn->fd) + kernel_input_ended(conn->fd);

    const bool has_ended = !conn->rx.shut && (conn_events(conn, POLLIN | POLLRDHUP) & POLLRDHUP);

    return (int)min_size(rx_available(conn) + has_ended, INT_MAX);
}

static ssize_t serve(struct conn *conn, struct io *io)
{
    struct wait wait = {.conn = conn, .interest = POLLIN, .flags = io->flags};

    conn->calls++;

    const bool takes_nothing = (io->flags & MSG_PEEK) || io->bytes.left == 0;
    const ssize_t result = UNLIKELY(io->faults)      ? read_up_to_fault(&wait, io)
                           : UNLIKELY(takes_nothing) ? peek(&wait, io)
                                                     : read_and_wait(&wait, io);

    if (io->wants_queue && result >= 0)
        io->queue = mode_reports_queue(conn) ? queue_of(conn) : -1;
    if (LIKELY(conn->descriptors > 0))
        conn->calls--;
    else
        conn_end_call(conn);
    return result;
}

static bool is_served(struct conn *conn, const struct io *io)
{
    if (UNLIKELY(io->flags & KERNEL_ONLY_FLAGS))
        return false;
    hidden_note_flags(conn, io->flags, false);
    if (UNLIKELY(io->faults))
        return conn->phase == PHASE_ENGAGED;
    if (LIKELY(conn->phase == PHASE_ENGAGED) || conn->error)
        return conn->phase == PHASE_ENGAGED || (!(io->flags & MSG_PEEK) && io->bytes.left > 0);
    return call_is_served_early(conn, io->flags & MSG_WAITALL ? io->bytes.left : 0) &&
           !(io->flags & MSG_PEEK) && io->bytes.left > 0;
}

bool stream_receive(int fd, struct io *io)
{
    for (;;) {
        pthread_testcancel();

        const int saved_errno = stream_enter();
        struct conn *conn = table_use(fd, REASON_FORK);
        const bool served = conn && is_served(conn, io);
        const ssize_t result = served ? serve(conn, io) : 0;

        if (conn && !served && !(io->flags & KERNEL_ONLY_FLAGS))
            call_leave_to_kernel(conn, io, false);
        if (conn)
            conn_unlock(conn);
        stream_leave(saved_errno);
        if (result != -ERESTART)
            return served && call_return(io, result, saved_errno);
    }
}

ssize_t stream_received(struct io *io, ssize_t result)
{
    return call_end_in_kernel(io, result, false);
}
