#include "socket/life/stand_in.h"

#include "base/scratch.h"
#include "base/sys.h"
#include "socket/core/kernel.h"
#include "socket/core/table.h"
#include "socket/life/attach.h"
#include "socket/life/policy.h"
#include "socket/shifted/input.h"

#include <limits.h>

/* For a FIN that nobody has announced, as a killed writer's. */
#define FIN_PATIENCE (200 * MILLISECOND)

/* The peer's kernel sends the rest as this end makes room. */
static bool await_bytes(struct socket *sock, uint64_t deadline)
{
    struct pollfd entry = {.fd = sock->fd, .events = POLLIN};
    struct timespec left = clock_left(deadline);

    socket_unlock(sock);
    sys_call(SYS_ppoll, &entry, 1, &left, NULL, 0);
    socket_lock(sock);
    return clock_now() < deadline && sock->descriptors > 0 && !sock->stands_in;
}

/* Returns how the stream ended, as input_take() does, or -ENOSPC. */
static ssize_t pour(struct socket *sock, int into, char *buffer)
{
    const uint64_t deadline =
        rx_writer_is_done(&sock->spell->stream.rx) ? socket_deadline() : clock_now() + FIN_PATIENCE;

    for (;;) {
        struct cursor room = cursor_of(buffer, SCRATCH_SIZE);
        const ssize_t count = input_take(sock, &room, CHANNEL_CONSUME);

        if (count == -EAGAIN && await_bytes(sock, deadline))
            continue;
        if (count <= 0)
            return count;

        struct cursor bytes = cursor_of(buffer, (size_t)count);

        if (kernel_send(into, &bytes, 0) != count)
            return -ENOSPC;
    }
}

static bool fill(struct socket *sock, const int pair[2])
{
    char *buffer = scratch_take(SCRATCH_SIZE);

    if (!buffer)
        return false;
    sys_set_option(pair[1], SOL_SOCKET, SO_SNDBUF, INT_MAX / 2);
    sys_set_option(pair[1], SOL_SOCKET, SO_SNDBUFFORCE, INT_MAX / 2);

    const ssize_t end = pour(sock, pair[1], buffer);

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

static void replace_descriptors(struct socket *sock, int stand_in)
{
    const int home = sock->fd;

    sys_fcntl(stand_in, F_SETFL, sys_fcntl(home, F_GETFL, 0));
    attach_move(sock, -1);
    for (int fd = fd_map_find(&table, 0, sock); fd >= 0; fd = fd_map_find(&table, fd + 1, sock))
        sys_dup3(stand_in, fd, sys_fcntl(fd, F_GETFD, 0) & FD_CLOEXEC ? O_CLOEXEC : 0);
    sock->fd = home;
}

bool stand_in_install(struct socket *sock)
{
    int pair[2];

    if (sys_socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return false;

    socket_locate(sock);

    const bool filled = fill(sock, pair);

    sys_close(pair[1]);
    if (filled && !sock->stands_in) {
        replace_descriptors(sock, pair[0]);
        sock->stands_in = true;
        policy_bar(sock, DETAIL_STAND_IN);
        sock->error = 0;
        if (sock->stats.own.reason == REASON_NONE)
            socket_set_reason(sock, DETAIL_STAND_IN);
        socket_log(sock, "a local socket stands in, with the bytes that were left");
    }
    sys_close(pair[0]);
    return sock->stands_in;
}
