/* Takes a connection's next bytes from wherever they are now. Nothing here waits. */
#pragma once

#include "stream/conn.h"

#include <sys/types.h>

/* Returns bytes, 0 at the end of the stream, or a negative errno. */
ssize_t rx_take(struct conn *conn, struct cursor *to, enum link_take take);

/* How many bytes rx_take() could give. */
size_t rx_available(struct conn *conn);

/* Reads past as much of a replay's overlap as has arrived. */
void rx_drop_replayed(struct conn *conn);

/* Whether the next byte, if there is one, comes from the link. */
static inline bool rx_reads_link(const struct rx *rx)
{
    return rx->state == RX_LINK && rx->tcp_read >= rx->tcp_end &&
           rx->leftover.head == rx->leftover.tail && !rx->fetching;
}

/* Whether a read of a steady connection needs none of rx_take()'s care. */
static inline bool rx_needs_only_link(const struct rx *rx)
{
    return rx_reads_link(rx) && !rx->shut;
}

static inline void rx_count(struct conn *conn, enum path path, size_t bytes)
{
    conn->record->received[path] += bytes;
    conn->record->carrier = path == PATH_SHM ? CARRIER_SHM : CARRIER_RDMA;
}

static inline void rx_count_copied(struct conn *conn, size_t bytes)
{
    conn->record->received[conn->link->copy_path] += bytes;
    conn->record->carrier = (uint8_t)conn->link->carrier;
}

static inline size_t rx_take_link(struct conn *conn, struct cursor *to, enum link_take take)
{
    struct link *link = conn->link;

    if (link->arrived == link->consumed)
        return 0;

    const size_t count = link->ops->receive(link, to, take);

    if (take != LINK_PEEK)
        rx_count_copied(conn, count);
    return count;
}
