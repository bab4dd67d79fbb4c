#include "stream/fork.h"

#include "base/own_fd.h"
#include "base/scratch.h"
#include "stream/meet.h"
#include "stream/raw_call.h"
#include "stream/records.h"
#include "stream/sleep.h"
#include "stream/table.h"
#include "stream/tend.h"

void stream_before_fork(void)
{
    lock_take(&table_lock);
    conn_lock_all();
    share_before_fork();
}

void stream_in_parent(void)
{
    conn_unlock_all();
    lock_release(&table_lock);
}

static void forget_parent_threads(struct conn *conn)
{
    LIST_EACH (node, &conn->watchers) {
        if (CONTAINER_OF(node, struct watcher, node)->is_thread)
            list_remove(&conn->watchers, node);
    }
    conn->calls = conn->awaiters = 0;
    conn->evidence[0] = conn->evidence[1] = (struct evidence){0};
    raw_call_after_fork(conn);
    conn->task = conn->kernel_task = (struct task){0};
    conn->served = conn->being_tended = conn->heeds_share = false;
}

static void inherit(struct conn *conn, void *unused)
{
    const bool was_engaged = conn->phase == PHASE_ENGAGED;

    (void)unused;
    forget_parent_threads(conn);
    conn->link = conn->met = NULL;
    conn->meeting = NULL;
    conn->unmet = REASON_NONE;
    conn->error = 0;
    conn->claim_until = 0;
    conn->must_report = false;
    tend_clear(conn);
    records_restart(conn);
    if (was_engaged || conn->phase == PHASE_MEETING)
        conn->phase = PHASE_COUNTING;
    conn->foreign = conn->foreign || conn->phase == PHASE_COUNTING;
    if (conn->descriptors > 0)
        return;
    if (conn->fd_is_own)
        own_fd_close(conn->fd);
    conn->closed = true;
    conn_free_if_done(conn);
}

void stream_in_child(void (*between)(void))
{
    service_after_fork();
    conn_pool_after_fork();
    scratch_after_fork();
    sleep_after_fork();
    share_after_fork();
    records_after_fork();
    vfork_after_fork();
    conn_for_each_locked(inherit, NULL);
    between();
    stream_in_parent();
    meet_after_fork();
}
