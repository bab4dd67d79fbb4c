/* Moves what a link has left behind from one process to another. */
#include "stream/share_page.h"
#include "stream/tend.h"

#define ROOM_FOR_LOAN ((size_t)4 << 20)

struct parked {
    struct rx rx;
    struct tx tx;
    int error;
    size_t leftover_length;
    size_t backlog_length;
    char bytes[];
};

size_t park_size(void)
{
    return (4 * settings.window + ROOM_FOR_LOAN) & -(size_t)CACHE_LINE;
}

bool park_store(const struct conn *conn)
{
    struct parked *parked = (void *)conn->share->park;
    const size_t leftover = spill_length(&conn->rx.leftover);
    const size_t backlog = spill_length(&conn->tx.backlog);

    if (sizeof *parked + leftover + backlog > conn->share->park_size)
        return false;
    *parked = (struct parked){conn->rx, conn->tx, conn->error, leftover, backlog};
    memcpy(parked->bytes, conn->rx.leftover.head, leftover);
    memcpy(parked->bytes + leftover, conn->tx.backlog.head, backlog);
    return true;
}

bool park_fetch(struct conn *conn)
{
    const struct parked *parked = (const void *)conn->share->park;

    if (!tend_engage_residue(conn, parked->leftover_length, parked->backlog_length))
        return false;

    char *leftover = conn->rx.leftover.head;
    char *backlog = conn->tx.backlog.tail - parked->backlog_length;

    conn->rx = parked->rx;
    conn->tx = parked->tx;
    conn->error = parked->error;
    conn->rx.leftover = (struct spill){leftover, leftover + parked->leftover_length};
    conn->tx.backlog = (struct spill){backlog, backlog + parked->backlog_length};
    memcpy(leftover, parked->bytes, parked->leftover_length);
    memcpy(backlog, parked->bytes + parked->leftover_length, parked->backlog_length);
    conn->handing_back = true;
    conn_tell(conn, CHANGE_ENGAGED, -1);
    return true;
}
