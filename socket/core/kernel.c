#include "socket/core/kernel.h"

#include "base/clock.h"
#include "base/os/own_fd.h"
#include "base/sys.h"

#include <errno.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <stdio.h>

#define PIECES_AT_ONCE 64

/* Twice the default of net.core.wmem_max: what SO_SNDBUF grants on any ordinary system. */
#define GRANTED_SEND_BUFFER 425984

ssize_t kernel_receive(int fd, struct cursor *to, size_t limit, enum channel_take take)
{
    static const int flags[] = {[CHANNEL_PEEK] = MSG_PEEK, [CHANNEL_DISCARD] = MSG_TRUNC};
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
static struct tcp_info add_queue(struct tcp_info after, int fd, unsigned long request,
                                 size_t *queued)
{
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

/* Where the counters show that a queue is empty, one call does for three. */
static struct tcp_info read_info_with_input(int fd, uint64_t taken, size_t *unread)
{
    const struct tcp_info info = read_info(fd);

    *unread = 0;
    return info.tcpi_state == STATE_ESTABLISHED && info.tcpi_bytes_received == taken
               ? info
               : add_queue(info, fd, SIOCINQ, unread);
}

static struct tcp_info read_info_with_output(int fd, size_t *unacknowledged)
{
    const struct tcp_info info = read_info(fd);

    *unacknowledged = 0;
    return info.tcpi_state == STATE_ESTABLISHED && !info.tcpi_unacked && !info.tcpi_notsent_bytes
               ? info
               : add_queue(info, fd, SIOCOUTQ, unacknowledged);
}

void kernel_inspect(int fd, uint64_t taken, uint64_t expected, bool with_head,
                    struct tcp_input *input)
{
    const struct tcp_info info = read_info_with_input(fd, taken, &input->unread);
    const bool has_fin = kernel_state_has_fin(info.tcpi_state);
    const uint64_t read = info.tcpi_bytes_received - input->unread - has_fin;
    struct cursor head = cursor_of(input->head, sizeof input->head);

    input->is_dead = info.tcpi_state == STATE_CLOSE;
    input->ended = has_fin || input->is_dead;
    /* A closed socket does not tell if a FIN is among its bytes, and urgent data hides some. */
    input->read = input->is_dead || read > info.tcpi_bytes_received ||
                          (read != expected && (sys_events_now(fd, POLLPRI) & POLLPRI))
                      ? NOWHERE
                      : read;

    const ssize_t peeked =
        with_head && input->unread > 0 ? kernel_receive(fd, &head, input->unread, CHANNEL_PEEK) : 0;

    input->head_length = peeked > 0 ? (size_t)peeked : 0;
}

static bool is_writable(uint8_t state)
{
    return state == STATE_ESTABLISHED || state == STATE_CLOSE_WAIT;
}

void kernel_measure(int fd, bool accepted, struct tcp_output *output)
{
    const struct tcp_info info = read_info_with_output(fd, &output->unacknowledged);
    const uint64_t syn = accepted ? 0 : 1;

    output->state = is_writable(info.tcpi_state) && info.tcpi_bytes_acked >= syn ? OUTPUT_OPEN
                    : info.tcpi_state == STATE_CLOSE                             ? OUTPUT_DEAD
                                                                                 : OUTPUT_SHUT;
    output->written = info.tcpi_bytes_acked + output->unacknowledged - syn;
}

static uint64_t wall_clock_ms(void)
{
    struct timespec now;

    libc.clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / MILLISECOND;
}

struct shm_tally kernel_tally(int fd, bool accepted)
{
    size_t queued = 0;
    const uint64_t now = wall_clock_ms();
    const struct tcp_info info = read_info_with_output(fd, &queued);
    const uint64_t acknowledged = info.tcpi_bytes_acked - (accepted ? 0 : 1);

    return (struct shm_tally){.written = acknowledged + queued,
                              .acknowledged = acknowledged,
                              .received = info.tcpi_bytes_received,
                              .sent_at = now - info.tcpi_last_data_sent,
                              .received_at = now - info.tcpi_last_data_recv,
                              .leeway = wall_clock_ms() - now + info.tcpi_rtt / 1000};
}

uint64_t kernel_output_signature(int fd)
{
    const struct tcp_info info = read_info(fd);

    return (info.tcpi_bytes_sent + info.tcpi_notsent_bytes + info.tcpi_bytes_acked +
            info.tcpi_data_segs_out)
               << 8 |
           info.tcpi_state;
}

/*
 * Only the connecting end counts its SYN as acknowledged. A local drop spoils the sum, but two ends
 * that agree on their role never meet.
 */
bool kernel_find_role(int fd, bool *accepted)
{
    size_t queued = 0;
    const struct tcp_info info = read_info_with_output(fd, &queued);
    const uint64_t payload =
        info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes;
    const uint64_t syn = info.tcpi_bytes_acked + queued - payload;

    *accepted = syn == 0;
    return is_writable(info.tcpi_state) && syn <= 1 && !(info.tcpi_options & TCPI_OPT_SYN_DATA);
}

int kernel_open_token(int fd)
{
    char path[40];

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    const int token = sys_open(path, O_PATH, 0);

    /* A process that drops its privileges often leaves /proc behind too. */
    return own_fd_adopt(
        token >= 0 ? token : (int)sys_call(SYS_open_tree, fd, "", AT_EMPTY_PATH | O_CLOEXEC));
}

uint64_t kernel_inode(int fd)
{
    struct stat status;

    return sys_fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

size_t kernel_unread(int fd)
{
    return read_queue(fd, SIOCINQ);
}

size_t kernel_unacknowledged(int fd)
{
    return read_queue(fd, SIOCOUTQ);
}

size_t kernel_unsent(int fd)
{
    return read_queue(fd, SIOCOUTQNSD);
}

uint64_t kernel_delivery_rate(int fd)
{
    return read_info(fd).tcpi_delivery_rate;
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
    if (kernel_unsent(fd) == 0)
        return;

    const int no_delay = sys_get_option(fd, IPPROTO_TCP, TCP_NODELAY);

    sys_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (!no_delay)
        sys_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 0);
}

void kernel_announce_room(int fd)
{
    /* A poll that finds no room asks for the edge, and setting this option makes one at once. */
    if (sys_events_now(fd, POLLOUT))
        sys_set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT,
                       sys_get_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT));
}

void kernel_widen(int fd)
{
    /* This ends autotuning, and could shrink a buffer that has grown past the limit. */
    if (sys_get_option(fd, SOL_SOCKET, SO_SNDBUF) < GRANTED_SEND_BUFFER)
        sys_set_option(fd, SOL_SOCKET, SO_SNDBUF, 16 * GRANTED_SEND_BUFFER);
}

int kernel_swap_low_water(int fd, int mark)
{
    const int old = sys_get_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT);

    sys_set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, mark);
    return old;
}

void kernel_reset(int fd)
{
    const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};

    sys_connect(fd, &nowhere, sizeof nowhere);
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
