#include "socket/call/tcp_info.h"

#include "base/clock.h"
#include "socket/core/kernel.h"
#include "socket/shifted/activity.h"
#include "socket/shifted/output.h"

#include <linux/tcp.h>
#include <string.h>

static uint64_t off_tcp(const uint64_t bytes[PATH_COUNT])
{
    return bytes[PATH_SHM] + bytes[PATH_BCOPY] + bytes[PATH_ZCOPY];
}

static uint64_t less(uint64_t bytes, uint64_t overhead)
{
    return bytes - min_size(bytes, overhead);
}

static uint64_t unread_off_tcp(const struct spell *spell)
{
    return spell_unread(spell) -
           (spell->stream.rx.state == RX_CHANNEL ? spell->channel->advertised : 0);
}

static void amend_counts(struct socket *sock, struct tcp_info *info)
{
    const uint64_t *overhead = sock->history.overhead;
    const uint64_t sent = off_tcp(sock->stats.record->sent);
    const uint64_t received =
        off_tcp(sock->stats.record->received) + (sock->spell ? unread_off_tcp(sock->spell) : 0);

    info->tcpi_bytes_sent = less(info->tcpi_bytes_sent + sent, overhead[WRITING]);
    info->tcpi_bytes_acked =
        less(info->tcpi_bytes_acked + sent, overhead[WRITING] + output_unsent_on_channel(sock));
    info->tcpi_bytes_received = less(info->tcpi_bytes_received + received, overhead[READING]);
}

static uint32_t since(uint32_t kernels_ms, uint64_t then, uint64_t now)
{
    return then ? (uint32_t)min_size(kernels_ms, (now - then) / MILLISECOND) : kernels_ms;
}

static void amend_times(struct socket *sock, struct tcp_info *info)
{
    const struct history *history = &sock->history;

    activity_sample(sock);

    const uint64_t now = clock_now();

    info->tcpi_last_data_sent = since(info->tcpi_last_data_sent, history->sent_at, now);
    info->tcpi_last_data_recv = since(info->tcpi_last_data_recv, history->arrived_at, now);
    info->tcpi_last_ack_recv = since(info->tcpi_last_ack_recv, activity_last(sock), now);
}

/* A shutdown crosses the channel at once, but its FIN waits until the last byte has been read. */
static void amend_fins(const struct socket *sock, struct tcp_info *info)
{
    const uint8_t state = info->tcpi_state;
    const bool had_fin = kernel_state_has_fin(state);
    const bool sent_fin = state != STATE_ESTABLISHED && state != STATE_CLOSE_WAIT;
    const bool fin_due = !had_fin && sock->spell->stream.rx.writer_has_shut;
    const bool own_fin_due = !sent_fin && sock->shut[WRITING];

    if (state == STATE_CLOSE || (!fin_due && !own_fin_due))
        return;
    info->tcpi_bytes_received += fin_due;
    info->tcpi_bytes_acked += own_fin_due;
    if (!had_fin && !fin_due)
        info->tcpi_state = STATE_FIN_WAIT2;
    else
        info->tcpi_state = sent_fin || own_fin_due ? STATE_CLOSE : STATE_CLOSE_WAIT;
}

void tcp_info_amend(struct socket *sock, void *answer, size_t length)
{
    struct tcp_info info = {0};

    length = min_size(length, sizeof info);
    if (length == 0)
        return;
    memcpy(&info, answer, length);
    amend_counts(sock, &info);
    amend_times(sock, &info);
    if (sock->spell)
        amend_fins(sock, &info);
    memcpy(answer, &info, length);
}
