#include "stream/stand_in.h"

#include "base/clock.h"
#include "base/scratch.h"
#include "base/sys.h"
#include "stream/close.h"
#include "stream/escape.h"
#include "stream/kernel.h"
#include "stream/records.h"
#include "stream/rx_take.h"
#include "stream/table.h"

#include <errno.h>
#include <limits.h>

/* The peer's kernel sends the rest as this end makes room. */
static bool await_bytes(int fd, uint64_t deadline)
{
    struct pollfd entry = {.fd = fd, .events = POLLIN};
    struct timespec left = clock_left(deadline);

    sys_call(SYS_ppoll, &entry, 1, &left, NULL, 0);
    return clock_now() < deadline;
}

/* Returns how the stream ended, as rx_take() does, or -ENOSPC. */
static ssize_t pour(struct conn *conn, int into, char *buffer)
{
    for (const uint64_t deadline = escape_deadline();;) {
        struct cursor room = cursor_of(buffer, SCRATCH_SIZE);
        const ssize_t count = rx_take(conn, &room, LINK_CONSUME);

        if (count == -EAGAIN && await_bytes(conn->fd, deadline))
            continue;
        if (count <= 0)
            return count;

        struct cursor bytes = cursor_of(buffer, (size_t)count);

        if (kernel_send(into, &bytes, 0) != count)
            return -ENOSPC;
    }
}

static bool fill(struct conn *conn, const int pair[2])
{
    char *buffer = scratch_take(SCRATCH_SIZE);

    if (!buffer)
        return false;
    kernel_set_int(pair[1], SOL_SOCKET, SO_SNDBUF, INT_MAX / 2);
    kernel_set_int(pair[1], SOL_SOCKET, SO_SNDBUFFORCE, INT_MAX / 2);

    const ssize_t end = pour(conn, pair[1], buffer);

    scratch_give(buffer, SCRATCH_SIZE);
    if (end == -ENOSPC || end == -EAGAIN)
        return false;
    /* Closing the far end with a byte unread makes the stream end in ECONNRESET, as it did. */
    if (end < 0) {
        struct cursor byte = cursor_of("", 1);

        kernel_send(pair[0], &byte, 0);
    }
    return true;
}

static void replace_descriptors(struct conn *conn, int stand_in)
{
    const int home = conn->fd;

    sys_fcntl(stand_in, F_SETFL, sys_fcntl(home, F_GETFL, 0));
    conn_move(conn, -1);
    for (int fd = fd_map_find(&table, 0, conn); fd >= 0; fd = fd_map_find(&table, fd + 1, conn))
        sys_dup3(stand_in, fd, sys_fcntl(fd, F_GETFD, 0) & FD_CLOEXEC ? O_CLOEXEC : 0);
    conn->fd = home;
}

bool stand_in_install(struct conn *conn)
{
    int pair[2];

    if (sys_socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return false;

    records_locate(conn);

    const bool filled = fill(conn, pair);

    sys_close(pair[1]);
    if (filled) {
        replace_descriptors(conn, pair[0]);
        conn->stands_in = true;
        conn->rx.state = RX_CLOSED;
        conn->error = 0;
        if (conn->facts.reason == REASON_NONE)
            conn_set_reason(conn, REASON_ESCAPE);
        conn_log(conn, "a local socket stands in, with the bytes that were left");
    }
    sys_close(pair[0]);
    return filled;
}
