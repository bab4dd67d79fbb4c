#include "stream/rx_take.h"

#include "stream/engine.h"
#include "stream/kernel.h"
#include "stream/proof.h"
#include "stream/rx.h"

#include <errno.h>

/* The state has changed: look again. */
#define RETRY (-ERESTART)

static ssize_t take_error(struct conn *conn)
{
    const int error = conn->error;

    conn->error = 0;
    return -error;
}

static ssize_t take_kernel(struct conn *conn, struct cursor *to, uint64_t limit,
                           enum link_take take)
{
    const struct cursor start = *to;
    const ssize_t count = kernel_receive(conn->fd, to, limit, take);

    if (count <= 0)
        return conn->error && count != -EAGAIN ? take_error(conn) : count;
    if (take == LINK_PEEK)
        return count;
    if (conn->proof.read.open)
        proof_saw_read(conn, take == LINK_DISCARD ? NULL : &start, (size_t)count);
    conn->rx.tcp_read += (uint64_t)count;
    /* What a stand-in holds was counted when it was filled. */
    if (!conn->stands_in)
        conn->record->received[PATH_TCP] += (uint64_t)count;
    return count;
}

/* The kernel has no byte, though the writer's TCP bytes are not known to have been read. */
static ssize_t explain_shortfall(struct conn *conn, ssize_t result)
{
    struct rx *rx = &conn->rx;
    const uint64_t tcp_read = rx->tcp_read;

    if (rx->tcp_end != NOWHERE) {
        /* Somebody may have read past the library. */
        if (kernel_bytes_read(conn->fd, &rx->tcp_read) && rx->tcp_read > tcp_read)
            return RETRY;
        rx->tcp_read = tcp_read;
        if (result != 0 || rx->shut)
            return result;
        conn_reset(conn, REASON_PROTOCOL);
        return RETRY;
    }
    if (result == -EAGAIN || !conn->link)
        return result;
    /* The writer may have shifted, written and closed since the link was last looked at. */
    conn_refresh(conn, LINK_IN);
    if (rx->tcp_end == NOWHERE)
        return result;
    conn->error = (int)-result;
    return RETRY;
}

static ssize_t take_before_shift(struct conn *conn, struct cursor *to, enum link_take take)
{
    struct rx *rx = &conn->rx;

    if (rx->tcp_read == rx->proof_at) {
        proof_swallow(conn);
        conn_advance(conn);
        return rx->tcp_read == rx->proof_at ? -EAGAIN : RETRY;
    }

    const uint64_t end = rx->proof_at < rx->tcp_end ? rx->proof_at : rx->tcp_end;
    const ssize_t count = take_kernel(conn, to, end - rx->tcp_read, take);

    if (count <= 0)
        return explain_shortfall(conn, count);
    if (rx->tcp_read == end)
        service_wake(&conn->kernel_task);
    return count;
}

static size_t take_leftover(struct conn *conn, struct cursor *to, enum link_take take)
{
    struct spill *leftover = &conn->rx.leftover;
    const size_t count = min_size(spill_length(leftover), to->left);

    if (take == LINK_DISCARD)
        cursor_skip(to, count);
    else
        cursor_write(to, leftover->head, count);
    if (take != LINK_PEEK) {
        leftover->head += count;
        rx_count(conn, conn->rx.leftover_path, count);
    }
    return count;
}

void rx_drop_replayed(struct conn *conn)
{
    struct rx *rx = &conn->rx;
    char unused;
    struct cursor nowhere = cursor_of(&unused, rx->skip);
    const ssize_t count = kernel_receive(conn->fd, &nowhere, rx->skip, LINK_DISCARD);

    if (count > 0) {
        rx->skip -= (uint64_t)count;
    } else if (count != -EAGAIN && !(count == 0 && rx->shut)) {
        rx->skip = 0;
        conn->error = count < 0 ? (int)-count : conn->error;
    }
}

static ssize_t take_after_link(struct conn *conn, struct cursor *to, enum link_take take)
{
    struct rx *rx = &conn->rx;

    if (rx->skip > 0)
        rx_drop_replayed(conn);
    if (rx->skip > 0)
        return rx->ended ? 0 : -EAGAIN;

    const ssize_t count = take_kernel(conn, to, SIZE_MAX, take);

    return count == -EAGAIN && rx->ended ? 0 : count;
}

static ssize_t take_once(struct conn *conn, struct cursor *to, enum link_take take)
{
    struct rx *rx = &conn->rx;

    if (conn->phase != PHASE_ENGAGED)
        return take_kernel(conn, to, SIZE_MAX, take);
    if (rx->state == RX_CLOSED || rx->fetching)
        return -EAGAIN;
    if (rx_before_shift(rx))
        return take_before_shift(conn, to, take);
    if (spill_length(&rx->leftover) > 0)
        return (ssize_t)take_leftover(conn, to, take);
    if (rx->state == RX_BACK)
        return take_after_link(conn, to, take);
    if (rx->state == RX_LINK && conn->link->arrived > conn->link->consumed)
        return (ssize_t)rx_take_link(conn, to, take);
    /* A replay can overtake NOTE_RESUMED, and a wait past libc has then seen it already. */
    if (rx->state == RX_STOPPED || rx->state == RX_ORPHANED) {
        const enum rx_state before = rx->state;

        rx_inspect(conn);
        if (rx->state != before)
            return RETRY;
    }
    return rx->ended ? 0 : -EAGAIN;
}

/* A peek moves nothing on, so it must itself go past the source that it has exhausted. */
static size_t peek_further(struct conn *conn, struct cursor *to, size_t peeked)
{
    const struct rx *rx = &conn->rx;
    size_t count = 0;

    if (conn->phase != PHASE_ENGAGED || to->left == 0)
        return 0;
    if (rx_before_shift(rx)) {
        if (rx->tcp_read + peeked < rx->tcp_end)
            return 0;
        count = take_leftover(conn, to, LINK_PEEK);
    } else if (spill_length(&rx->leftover) == 0) {
        return 0;
    } else if (rx->state == RX_BACK && rx->skip == 0 && kernel_unread(conn->fd) > 0) {
        const ssize_t more = kernel_receive(conn->fd, to, SIZE_MAX, LINK_PEEK);

        return more > 0 ? (size_t)more : 0;
    }
    return rx->state == RX_LINK && to->left > 0 ? count + rx_take_link(conn, to, LINK_PEEK) : count;
}

/* Programs take a short read to mean that nothing is left, so this goes on across carriers. */
ssize_t rx_take(struct conn *conn, struct cursor *to, enum link_take take)
{
    size_t total = 0;
    ssize_t count;

    do {
        count = take_once(conn, to, take);
        if (count > 0 && take == LINK_PEEK)
            return count + (ssize_t)peek_further(conn, to, (size_t)count);
        total += count > 0 ? (size_t)count : 0;
    } while (count == RETRY || (count > 0 && to->left > 0 && conn->phase == PHASE_ENGAGED));

    if (total == 0)
        return count == -EAGAIN && conn->rx.shut && !conn->rx.fetching ? 0 : count;
    if (count < 0 && count != -EAGAIN)
        conn->error = (int)-count;
    return (ssize_t)total;
}

size_t rx_available(struct conn *conn)
{
    const struct rx *rx = &conn->rx;
    const struct link *link = conn->link;
    const bool all_in_kernel_counts = rx->state == RX_BACK;
    size_t count = rx_before_shift(rx) || all_in_kernel_counts ? kernel_unread(conn->fd) : 0;

    if (rx_before_shift(rx)) {
        const bool more_to_come = count < rx->tcp_end - rx->tcp_read;

        if (!all_in_kernel_counts)
            count = min_size(count, rx->tcp_end - rx->tcp_read);
        if (count > rx->proof_at - rx->tcp_read)
            count -= min_size(count - (rx->proof_at - rx->tcp_read), sizeof rx->proof);
        if (more_to_come)
            return count;
    }
    count = count - min_size(count, rx->skip) + spill_length(&rx->leftover);
    if (rx->state == RX_LINK && !rx->fetching)
        count += link->arrived - link->consumed + link->advertised;
    return count;
}
