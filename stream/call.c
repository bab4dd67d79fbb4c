#include "stream/call.h"

#include "stream/engine.h"
#include "stream/hidden.h"
#include "stream/process.h"
#include "stream/records.h"
#include "stream/table.h"

static void count(struct conn *conn, const struct io *io, size_t bytes, bool is_write)
{
    if (conn->phase == PHASE_UNCONNECTED || (!is_write && (io->flags & MSG_PEEK)))
        return;
    records_publish(conn);
    (is_write ? conn->record->sent : conn->record->received)[PATH_TCP] += bytes;
    meet_count(conn, bytes);
}

ssize_t call_end_in_kernel(const struct io *io, ssize_t result, bool is_write)
{
    struct conn *conn = io->conn;

    if (!conn)
        return result;

    const int error = stream_enter();

    conn_lock(conn);
    if (io->is_counted ? raw_call_end(conn, io->generation, is_write)
                       : conn->generation == io->generation) {
        hidden_note_try(conn, result < 0, is_write);
        /* A read with a bad address fails after it has taken its bytes. */
        conn->miscounted |= result < 0 && (error == EFAULT || error == EINVAL);
        /* What a stand-in holds was counted when it was filled. */
        if (result > 0 && !conn->stands_in)
            count(conn, io, (size_t)result, is_write);
        conn_advance(conn);
    }
    conn_unlock(conn);
    stream_leave(error);
    return result;
}

bool stream_leave_batch(int fd, struct io *io)
{
    const int saved_errno = stream_enter();
    struct conn *conn = table_use(fd, REASON_FORK);
    const bool leaves =
        !conn || (conn->phase != PHASE_ENGAGED && !conn->error && !call_is_served_early(conn, 0));

    if (conn)
        hidden_note_flags(conn, io->flags, false);
    if (conn && leaves)
        call_leave_to_kernel(conn, io, false);
    if (conn)
        conn_unlock(conn);
    stream_leave(saved_errno);
    return leaves;
}

ssize_t call_result(struct conn *conn, size_t total, ssize_t last)
{
    if (total == 0)
        return last;
    /* The kernel keeps an error for the next call when this one has bytes to show. */
    if (last < 0 && last != -EAGAIN && last != -EINTR && last != -ERESTART && last != -EPIPE)
        conn->error = (int)-last;
    return (ssize_t)total;
}

void stream_keep_error(int fd, int error)
{
    const int saved_errno = stream_enter();
    struct conn *conn = table_find(fd);

    if (conn) {
        call_result(conn, 1, -error);
        conn_advance(conn);
        conn_unlock(conn);
    }
    stream_leave(saved_errno);
}

static void count_spliced(int fd, size_t bytes, bool is_write)
{
    static const struct io plain;
    struct conn *conn = table_find(fd);

    if (conn) {
        count(conn, &plain, bytes, is_write);
        conn_unlock(conn);
    }
}

void stream_count_spliced(int from, int to, size_t bytes)
{
    const int saved_errno = stream_enter();

    count_spliced(from, bytes, false);
    count_spliced(to, bytes, true);
    stream_leave(saved_errno);
}

void call_reclaim(struct conn *conn)
{
    while (UNLIKELY(conn->foreign) && !conn->closed)
        share_claim(conn, REASON_FORK);
}
