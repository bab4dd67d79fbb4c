#include "stream/kernel.h"

#include "base/clock.h"
#include "base/sys.h"

#include <errno.h>
#include <linux/sockios.h>
#include <linux/tcp.h>

#define PIECES_AT_ONCE 64

/* Twice the default of net.core.wmem_max: what SO_SNDBUF grants on any ordinary system. */
#define GRANTED_SEND_BUFFER 425984

ssize_t kernel_receive(int fd, struct cursor *to, size_t limit, enum link_take take)
{
    static const int flags[] = {[LINK_PEEK] = MSG_PEEK, [LINK_DISCARD] = MSG_TRUNC};
    struct iovec pieces[PIECES_AT_ONCE];
    struct msghdr message = {.msg_iov = pieces,
                             .msg_iovlen = cursor_describe(to, limit, pieces, COUNT_OF(pieces))};
    const ssize_t count = sys_recvmsg(fd, &message, MSG_DONTWAIT | flags[take]);

    if (count < 0)
        return -errno;
    cursor_skip(to, (size_t)count);
    return count;
}

ssize_t kernel_send(int fd, struct cursor *from, int flags)
{
    struct iovec pieces[PIECES_AT_ONCE];
    const struct msghdr message = {
        .msg_iov = pieces, .msg_iovlen = cursor_describe(from, SIZE_MAX, pieces, COUNT_OF(pieces))};
    const ssize_t count = sys_sendmsg(fd, &message, flags | MSG_DONTWAIT | MSG_NOSIGNAL);

    if (count < 0)
        return -errno;
    cursor_skip(from, (size_t)count);
    return count;
}

static struct tcp_info read_info(int fd)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;

    if (sys_getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) != 0 ||
        length < offsetof(struct tcp_info, tcpi_segs_out))
        info.tcpi_state = STATE_CLOSE;
    return info;
}

static size_t read_queue(int fd, unsigned long request)
{
    int bytes = 0;

    return sys_ioctl(fd, request, &bytes) == 0 && bytes > 0 ? (size_t)bytes : 0;
}

/* Packets arrive between the calls, so this repeats until the counters hold still. */
static struct tcp_info read_info_with_queue(int fd, unsigned long request, size_t *queued)
{
    struct tcp_info after = read_info(fd);

    for (;;) {
        const struct tcp_info before = after;

        *queued = read_queue(fd, request);
        after = read_info(fd);
        if (before.tcpi_state == after.tcpi_state &&
            (request == SIOCINQ ? before.tcpi_bytes_received == after.tcpi_bytes_received
                                : before.tcpi_bytes_acked == after.tcpi_bytes_acked))
            return after;
    }
}

bool kernel_bytes_read(int fd, uint64_t *bytes)
{
    size_t unread = 0;
    const struct tcp_info info = read_info_with_queue(fd, SIOCINQ, &unread);
    const uint64_t not_read = unread + kernel_state_has_fin(info.tcpi_state);

    /* A closed socket does not tell whether a FIN is among its bytes. */
    if (info.tcpi_state == STATE_CLOSE || info.tcpi_bytes_received < not_read)
        return false;
    *bytes = info.tcpi_bytes_received - not_read;
    return true;
}

bool kernel_bytes_written(int fd, bool accepted, uint64_t *bytes)
{
    size_t queued = 0;
    const struct tcp_info info = read_info_with_queue(fd, SIOCOUTQ, &queued);
    const uint64_t syn = accepted ? 0 : 1;

    if ((info.tcpi_state != STATE_ESTABLISHED && info.tcpi_state != STATE_CLOSE_WAIT) ||
        info.tcpi_bytes_acked < syn)
        return false;
    *bytes = info.tcpi_bytes_acked + queued - syn;
    return true;
}

size_t kernel_unread(int fd)
{
    return read_queue(fd, SIOCINQ);
}

size_t kernel_unacknowledged(int fd)
{
    return read_queue(fd, SIOCOUTQ);
}

bool kernel_input_ended(int fd)
{
    const uint8_t state = read_info(fd).tcpi_state;

    return kernel_state_has_fin(state) || state == STATE_CLOSE;
}

bool kernel_has_error(int fd)
{
    return sys_events_now(fd, 0) & POLLERR;
}

bool kernel_is_dead(int fd)
{
    return read_info(fd).tcpi_state == STATE_CLOSE;
}

void kernel_push(int fd)
{
    if (read_queue(fd, SIOCOUTQNSD) == 0)
        return;

    const int no_delay = kernel_get_int(fd, IPPROTO_TCP, TCP_NODELAY);

    kernel_set_int(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (!no_delay)
        kernel_set_int(fd, IPPROTO_TCP, TCP_NODELAY, 0);
}

void kernel_announce_room(int fd)
{
    /* A poll that finds no room asks for the edge, and setting this option makes one at once. */
    if (sys_events_now(fd, POLLOUT))
        kernel_set_int(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT,
                       kernel_get_int(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT));
}

void kernel_widen(int fd)
{
    /* This ends autotuning, and could shrink a buffer that has grown past the limit. */
    if (kernel_get_int(fd, SOL_SOCKET, SO_SNDBUF) < GRANTED_SEND_BUFFER)
        kernel_set_int(fd, SOL_SOCKET, SO_SNDBUF, 16 * GRANTED_SEND_BUFFER);
}

void kernel_reset(int fd)
{
    const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};

    sys_connect(fd, &nowhere, sizeof nowhere);
}

int kernel_get_int(int fd, int level, int name)
{
    int value = 0;
    socklen_t length = sizeof value;

    return sys_getsockopt(fd, level, name, &value, &length) == 0 ? value : 0;
}

void kernel_set_int(int fd, int level, int name, int value)
{
    sys_setsockopt(fd, level, name, &value, sizeof value);
}

struct linger kernel_get_linger(int fd)
{
    struct linger linger = {0};
    socklen_t length = sizeof linger;

    sys_getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &length);
    return linger;
}

void kernel_set_linger(int fd, struct linger linger)
{
    sys_setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

uint64_t kernel_timeout(int fd, int name)
{
    struct timeval timeout = {0};
    socklen_t length = sizeof timeout;

    sys_getsockopt(fd, SOL_SOCKET, name, &timeout, &length);
    if (timeout.tv_sec > INT32_MAX)
        return 0;
    return (uint64_t)timeout.tv_sec * SECOND + (uint64_t)timeout.tv_usec * MICROSECOND;
}

static bool read_address(__typeof__(&sys_getsockname) call, int fd, union endpoint *endpoint)
{
    union endpoint raw;
    socklen_t length = sizeof raw;

    return call(fd, &raw.any, &length) == 0 && endpoint_set(endpoint, &raw.any, length);
}

bool kernel_own_address(int fd, union endpoint *endpoint)
{
    return read_address(sys_getsockname, fd, endpoint);
}

bool kernel_peer_address(int fd, union endpoint *endpoint)
{
    return read_address(sys_getpeername, fd, endpoint);
}
