#include "stream/vfork.h"

#include "stream/meet.h"
#include "stream/process.h"
#include "stream/table.h"

static _Atomic unsigned children;

static void keep_on_tcp(struct conn *conn, void *all_on_tcp)
{
    if (conn->descriptors > 0 && (!share_reserve(conn) || conn->phase == PHASE_ENGAGED ||
                                  (conn->phase == PHASE_MEETING && conn->eager)))
        *(bool *)all_on_tcp = false;
}

bool vfork_begin(void)
{
    const int saved_errno = stream_enter();
    bool all_on_tcp = true;

    children++;
    meet_hold();
    conn_for_each(keep_on_tcp, &all_on_tcp);
    if (!all_on_tcp)
        vfork_end();
    stream_leave(saved_errno);
    return all_on_tcp;
}

static void heed_mark(struct conn *conn, void *unused)
{
    (void)unused;
    if (atomic_exchange(&conn->passed_on, false))
        meet_never(conn, REASON_ESCAPE);
    if (children == 0)
        share_offer(conn);
}

void vfork_end(void)
{
    const int saved_errno = stream_enter();

    children--;
    conn_for_each(heed_mark, NULL);
    meet_release();
    stream_leave(saved_errno);
}

void vfork_mark(int fd)
{
    struct conn *conn = fd_map_get(&table, fd);

    if (conn)
        conn->passed_on = true;
}
