#include "socket/call/call.h"

#include "socket/core/evidence.h"
#include "socket/life/lookup.h"
#include "socket/shifted/input.h"

static void count(struct socket *sock, size_t bytes, enum direction direction)
{
    if (sock->phase == PHASE_UNCONNECTED || sock->stands_in)
        return;
    /* A spell points into the record. */
    if (!sock->spell)
        records_publish(&sock->stats, sock->fd, false);
    if (direction == READING) {
        input_note_tcp_read(sock, bytes);
    } else {
        sock->evidence[WRITING].tcp_bytes += bytes;
        sock->stats.record->sent[PATH_TCP] += bytes;
    }
    shift_count(sock, bytes, direction);
}

ssize_t call_end_in_kernel(const struct io *io, ssize_t result, enum direction direction)
{
    struct socket *sock = io->sock;

    if (!sock)
        return result;

    const int error = socket_enter();

    socket_lock(sock);
    if (io->is_counted ? raw_call_end(sock, io->generation, direction)
                       : sock->generation == io->generation) {
        evidence_note_try(sock, result < 0, direction);
        /* A read with a bad address fails after it has taken its bytes. */
        sock->evidence[direction].may_miscount |=
            result < 0 && (error == EFAULT || error == EINVAL);
        if (result > 0 && (direction == WRITING || !(io->flags & MSG_PEEK)))
            count(sock, (size_t)result, direction);
        if (sock->spell)
            drive_look(sock, direction == READING ? ASK_INPUT : ASK_OUTPUT, 0);
    }
    socket_unlock(sock);
    socket_leave(error);
    return result;
}

bool io_leave_batch(int fd, struct io *io)
{
    const int saved_errno = socket_enter();
    struct socket *sock = lookup_use(fd, DETAIL_RELATIVE_USES);
    const bool leaves = !sock || (!sock->spell && !sock->error && !call_is_served_early(sock, 0));

    if (sock)
        evidence_note_flags(sock, io->flags, READING);
    if (sock && leaves)
        call_leave_to_kernel(sock, io, READING);
    if (sock)
        socket_unlock(sock);
    socket_leave(saved_errno);
    return leaves;
}

ssize_t call_result(struct socket *sock, size_t total, ssize_t last)
{
    if (total == 0)
        return last;
    /* The kernel keeps an error for the next call when this one has bytes to show. */
    if (last < 0 && last != -EAGAIN && last != -EINTR && last != -ERESTART && last != -EPIPE)
        sock->error = (int)-last;
    return (ssize_t)total;
}

void io_keep_error(int fd, int error)
{
    const int saved_errno = socket_enter();
    struct socket *sock = lookup_find(fd);

    if (sock) {
        call_result(sock, 1, -error);
        drive_advance(sock);
        socket_unlock(sock);
    }
    socket_leave(saved_errno);
}

/* A splice bars its socket, so any other has got the descriptor's number during the call. */
static void count_spliced(int fd, size_t bytes, enum direction direction)
{
    struct socket *sock = lookup_find(fd);

    if (!sock)
        return;
    if (sock->barred)
        count(sock, bytes, direction);
    socket_unlock(sock);
}

void io_count_spliced(int from, int to, size_t bytes)
{
    const int saved_errno = socket_enter();

    count_spliced(from, bytes, READING);
    count_spliced(to, bytes, WRITING);
    socket_leave(saved_errno);
}
