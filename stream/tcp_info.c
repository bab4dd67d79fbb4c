#include "stream/tcp_info.h"

#include "base/clock.h"
#include "stream/activity.h"
#include "stream/kernel.h"
#include "stream/tx.h"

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

static void amend_counts(struct conn *conn, struct tcp_info *info)
{
    const struct link *link = conn->link;
    const uint64_t sent = off_tcp(conn->record->sent);
    uint64_t received = off_tcp(conn->record->received) + spill_length(&conn->rx.leftover);

    if (conn->rx.state == RX_LINK || conn->rx.state == RX_STOPPED)
        received += link->arrived - link->consumed;
    info->tcpi_bytes_sent = less(info->tcpi_bytes_sent + sent, conn->overhead_sent);
    info->tcpi_bytes_acked =
        less(info->tcpi_bytes_acked + sent, conn->overhead_sent + tx_unsent_on_link(conn));
    info->tcpi_bytes_received = less(info->tcpi_bytes_received + received, conn->overhead_received);
}

static uint32_t since(uint32_t kernels_ms, uint64_t then, uint64_t now)
{
    return then ? (uint32_t)min_size(kernels_ms, (now - then) / MILLISECOND) : kernels_ms;
}

static void amend_times(struct conn *conn, struct tcp_info *info)
{
    const struct activity *activity = &conn->activity;

    activity_sample(conn);

    const uint64_t now = clock_now();

    info->tcpi_last_data_sent = since(info->tcpi_last_data_sent, activity->sent_at, now);
    info->tcpi_last_data_recv = since(info->tcpi_last_data_recv, activity->arrived_at, now);
    info->tcpi_last_ack_recv = since(info->tcpi_last_ack_recv, activity_last(activity), now);
}

/* A shutdown crosses the link at once, but its FIN waits until the last byte has been read. */
static void amend_fins(const struct conn *conn, struct tcp_info *info)
{
    const uint8_t state = info->tcpi_state;
    const bool had_fin = kernel_state_has_fin(state);
    const bool sent_fin = state != STATE_ESTABLISHED && state != STATE_CLOSE_WAIT;
    const bool fin_due = !had_fin && (conn->rx.writer_shut || conn->rx.writer_closed);
    const bool own_fin_due = !sent_fin && conn->tx.shut;

    if (state == STATE_CLOSE || (!fin_due && !own_fin_due))
        return;
    info->tcpi_bytes_received += fin_due;
    info->tcpi_bytes_acked += own_fin_due;
    if (!had_fin && !fin_due)
        info->tcpi_state = STATE_FIN_WAIT2;
    else
        info->tcpi_state = sent_fin || own_fin_due ? STATE_CLOSE : STATE_CLOSE_WAIT;
}

void tcp_info_amend(struct conn *conn, void *answer, size_t length)
{
    struct tcp_info info = {0};

    length = min_size(length, sizeof info);
    if (length == 0)
        return;
    memcpy(&info, answer, length);
    amend_counts(conn, &info);
    amend_times(conn, &info);
    amend_fins(conn, &info);
    memcpy(answer, &info, length);
}
