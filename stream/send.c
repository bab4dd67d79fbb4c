/* The send() family and sendfile(), with the kernel's answers. */
#include "base/real.h"
#include "stream/activity.h"
#include "stream/at_once.h"
#include "stream/blocking.h"
#include "stream/call.h"
#include "stream/close.h"
#include "stream/engine.h"
#include "stream/file_source.h"
#include "stream/hidden.h"
#include "stream/process.h"
#include "stream/readiness.h"
#include "stream/stall.h"
#include "stream/table.h"
#include "stream/tx.h"

struct sending {
    struct wait wait;
    struct io *io;
    size_t total;
};

static bool may_lend(struct conn *conn, const struct io *io)
{
    return conn->steady && io->bytes.piece >= conn->link->lend_threshold &&
           tx_writes_link(&conn->tx) && !conn->link->lent && !io->file && !signals_caught() &&
           wait_is_allowed(conn, io->flags);
}

/* Lets the peer read the program's own buffer. Returns how much it took. */
static size_t lend(struct wait *wait, struct cursor *from)
{
    struct conn *conn = wait->conn;
    struct loan loan = {.base = from->at, .length = from->piece};
    bool recalled = false;

    if (!conn->link->ops->lend(conn->link, &loan))
        return 0;
    wait_succeeded(wait);
    for (conn_refresh(conn, LINK_OUT); loan.open; conn_refresh(conn, LINK_OUT)) {
        if (!recalled && wait_verdict(wait) != 0) {
            conn->link->ops->recall(conn->link);
            recalled = true;
        } else {
            wait_step_firmly(wait, !recalled);
        }
    }
    cursor_skip(from, loan.done);
    tx_count_loan(conn, loan.done);
    conn_advance(conn);
    conn_wake(conn);
    return loan.done;
}

static ssize_t try_write(struct wait *wait, struct io *io)
{
    struct conn *conn = wait->conn;

    conn_refresh(conn, LINK_OUT);
    if (may_lend(conn, io)) {
        const size_t lent = lend(wait, &io->bytes);

        if (lent > 0)
            return (ssize_t)lent;
    }
    call_reclaim(conn);
    raw_call_write_off(conn, true);

    const ssize_t count = tx_give(conn, &io->bytes, io->flags & MSG_MORE);

    hidden_note_try(conn, count == -EAGAIN, true);
    if (count > 0)
        meet_count(conn, (size_t)count);
    /* This may have been the write that the shift was waiting to see. */
    if (conn->tx.state == TX_TCP && conn->steady)
        conn_advance(conn);
    return count;
}

/* Returns how many bytes there are to write now, or a negative errno. */
static ssize_t next_bytes(struct conn *conn, struct io *io)
{
    if (io->bytes.left > 0 || !io->file || io->file->left == 0)
        return (ssize_t)io->bytes.left;

    const int socket = conn->fd;

    conn_unlock(conn);
    const ssize_t count = file_source_refill(io->file, socket, &io->bytes);
    conn_lock(conn);
    return count;
}

static ssize_t write_and_wait(struct sending *sending)
{
    struct wait *wait = &sending->wait;
    struct conn *conn = wait->conn;
    ssize_t count;

    while ((count = next_bytes(conn, sending->io)) > 0) {
        count = try_write(wait, sending->io);
        if (UNLIKELY(activity_is_idle(conn)))
            activity_sample(conn);
        if (count > 0) {
            sending->total += (size_t)count;
            wait_succeeded(wait);
            continue;
        }
        if (count != -EAGAIN)
            return call_result(conn, sending->total, count);
        conn_note_full(conn);
        count = wait_step(wait);
        if (count == -EAGAIN)
            stall_watch_refusal(conn, wait->deadline == 0);
        if (count != 0)
            break;
    }
    return sending->total > 0 ? (ssize_t)sending->total : count;
}

static void finish_file(void *argument)
{
    const struct sending *sending = argument;

    if (!sending->io->file)
        return;
    file_source_finish(sending->io->file, sending->total);
    sending->io->bytes = cursor_of(NULL, 0);
}

static ssize_t serve_slowly(struct conn *conn, struct io *io, size_t total)
{
    struct sending sending = {.io = io, .total = total};

    sending.wait = (struct wait){.conn = conn,
                                 .interest = POLLOUT,
                                 .flags = io->flags,
                                 .cancelled = finish_file,
                                 .argument = &sending};
    conn->calls++;

    const bool is_empty = io->bytes.left == 0 && !io->file;
    const ssize_t result = is_empty ? try_write(&sending.wait, io) : write_and_wait(&sending);

    finish_file(&sending);
    conn_end_call(conn);
    return result;
}

static ssize_t serve(struct conn *conn, struct io *io)
{
    size_t count = 0;

    conn_refresh(conn, LINK_OUT);
    if (UNLIKELY(io->faults) && !conn->error && !conn->tx.shut)
        return -EFAULT;
    if (LIKELY(conn->steady && tx_writes_link(&conn->tx) && io->bytes.left > 0 &&
               io->bytes.left < conn->short_way_limit)) {
        count = tx_give_link(conn, &io->bytes);
        if (LIKELY(io->bytes.left == 0))
            return (ssize_t)count;
    }
    return serve_slowly(conn, io, count);
}

static bool is_served(struct conn *conn, const struct io *io)
{
    hidden_note_flags(conn, io->flags, true);
    if (conn->error)
        return true;
    if (LIKELY(conn->phase == PHASE_ENGAGED))
        return !io->file || !tx_may_bypass(&conn->tx);
    return call_is_served_early(conn, io->bytes.left) && !io->file && !io->faults;
}

size_t stream_send_rest(struct conn *conn, const char *bytes, size_t length, int flags, size_t sent)
{
    struct io io = {.bytes = cursor_of(bytes + sent, length - sent), .flags = flags};

    return (size_t)serve_slowly(conn, &io, sent);
}

bool stream_send(int fd, struct io *io)
{
    spin_count_write();
    for (;;) {
        pthread_testcancel();

        const int saved_errno = stream_enter();
        struct conn *conn = table_use(fd, REASON_FORK);

        if (conn && io->file)
            conn_refresh(conn, LINK_OUT);

        const bool served = conn && is_served(conn, io);
        const ssize_t result = served ? serve(conn, io) : 0;

        if (conn && !served)
            call_leave_to_kernel(conn, io, true);
        if (conn)
            conn_unlock(conn);
        stream_leave(saved_errno);
        if (UNLIKELY(result == -EPIPE) && !(io->flags & MSG_NOSIGNAL))
            signals_raise_broken_pipe();
        if (result != -ERESTART)
            return served && call_return(io, result, saved_errno);
    }
}

ssize_t stream_sent(struct io *io, ssize_t result)
{
    return call_end_in_kernel(io, result, true);
}
