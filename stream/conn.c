#include "stream/conn.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/pool.h"
#include "stream/records.h"
#include "stream/share.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

static struct pool pool = POOL_OF(struct conn);
static struct conn *_Atomic newest;

OFTEN struct conn *conn_new(int fd)
{
    const size_t lasting = offsetof(struct conn, phase);
    struct conn *conn = pool_take(&pool);

    if (!conn)
        return NULL;
    conn_lock(conn);
    memset((char *)conn + lasting, 0, sizeof *conn - lasting);
    conn->phase = PHASE_UNCONNECTED;
    conn->fd = fd;
    conn->record = &conn->facts;
    if (!conn->chained) {
        conn->chained = true;
        conn->older = newest;
        while (!atomic_compare_exchange_weak(&newest, &conn->older, conn))
            ;
    }
    return conn;
}

OFTEN void conn_free(struct conn *conn)
{
    records_release(conn);
    conn->phase = PHASE_FREE;
    conn->generation++;
    if (conn->awaiters > 0 || conn->watchers.first)
        conn_wake(conn);
    pool_give(&pool, conn);
}

void conn_free_if_done(struct conn *conn)
{
    if (!conn->closed || conn->descriptors > 0 || conn->calls > 0 || conn->served ||
        conn->phase == PHASE_FREE)
        return;
    share_forget(conn);
    conn_free(conn);
}

void conn_for_each(void (*visit)(struct conn *conn, void *argument), void *argument)
{
    for (struct conn *conn = newest; conn; conn = conn->older) {
        conn_lock(conn);
        if (conn->phase != PHASE_FREE)
            visit(conn, argument);
        conn_unlock(conn);
    }
}

void conn_lock_all(void)
{
    for (struct conn *conn = newest; conn; conn = conn->older)
        conn_lock(conn);
}

void conn_for_each_locked(void (*visit)(struct conn *conn, void *argument), void *argument)
{
    for (struct conn *conn = newest; conn; conn = conn->older)
        if (conn->phase != PHASE_FREE)
            visit(conn, argument);
}

void conn_unlock_all(void)
{
    for (struct conn *conn = newest; conn; conn = conn->older)
        conn_unlock(conn);
}

void conn_pool_after_fork(void)
{
    pool_after_fork(&pool);
}

struct memberships conn_memberships(const struct conn *conn)
{
    struct memberships all = {0};

    LIST_EACH (node, &conn->watchers) {
        const struct watcher *watcher = CONTAINER_OF(node, struct watcher, node);

        if (watcher->is_thread)
            continue;
        all.in_seen_set |= watcher->seen->wait;
        all.in_unseen_set |= !watcher->seen->wait;
        all.in_mute_set |= !watcher->seen->look;
        all.input_wanted |= watcher->wants_input;
    }
    return all;
}

void conn_tell(struct conn *conn, enum change change, int fd)
{
    LIST_EACH (node, &conn->watchers) {
        struct watcher *watcher = CONTAINER_OF(node, struct watcher, node);

        watcher->notice(watcher, change, fd);
    }
}

void conn_wake(struct conn *conn)
{
    conn_tell(conn, CHANGE_WAKE, -1);
    if (conn->awaiters > 0) {
        conn->pulse++;
        futex_wake(&conn->pulse, INT_MAX);
    }
}

void conn_changed(struct conn *conn)
{
    conn->edges++;
    conn_wake(conn);
}

bool conn_await(struct conn *conn, bool (*done)(const struct conn *conn), uint64_t deadline)
{
    const uint64_t generation = conn->generation;

    while (conn->generation == generation && !done(conn) && clock_now() < deadline) {
        const uint32_t pulse = conn->pulse;

        conn->awaiters++;
        conn_unlock(conn);
        futex_wait(&conn->pulse, pulse, deadline);
        conn_lock(conn);
        conn->awaiters--;
    }
    return conn->generation == generation;
}

OFTEN void conn_set_reason(struct conn *conn, enum reason reason)
{
    conn->facts.reason = conn->record->reason = (uint8_t)reason;
}

void conn_log(const struct conn *conn, const char *format, ...)
{
    char local[ENDPOINT_TEXT_SIZE];
    char peer[ENDPOINT_TEXT_SIZE];
    char text[256];
    va_list values;

    if (!settings.log)
        return;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    log_line("%s - %s: %s", endpoint_format(&conn->facts.local, local),
             endpoint_format(&conn->facts.peer, peer), text);
}
