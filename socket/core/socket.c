#include "socket/core/socket.h"

#include "base/clock.h"
#include "base/os/log.h"
#include "base/pool.h"
#include "socket/core/kernel.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

static struct pool pool = POOL_OF(struct socket);
static struct socket *_Atomic newest;

struct socket *socket_new(int fd)
{
    const size_t lasting = offsetof(struct socket, phase);
    struct socket *sock = pool_take(&pool);

    if (!sock)
        return NULL;
    socket_lock(sock);
    memset((char *)sock + lasting, 0, sizeof *sock - lasting);
    sock->phase = PHASE_UNCONNECTED;
    sock->fd = fd;
    sock->stats.record = &sock->stats.own;
    if (!sock->chained) {
        sock->chained = true;
        sock->older = newest;
        while (!atomic_compare_exchange_weak(&newest, &sock->older, sock))
            ;
    }
    return sock;
}

void socket_free(struct socket *sock)
{
    shm_notice_withdraw(&sock->notice);
    records_release(&sock->stats);
    sock->phase = PHASE_FREE;
    sock->generation++;
    if (sock->awaiters > 0 || sock->watchers.first)
        socket_wake(sock);
    pool_give(&pool, sock);
}

void socket_for_each(void (*visit)(struct socket *sock, void *argument), void *argument)
{
    for (struct socket *sock = newest; sock; sock = sock->older) {
        socket_lock(sock);
        if (sock->phase != PHASE_FREE)
            visit(sock, argument);
        socket_unlock(sock);
    }
}

void socket_lock_all(void)
{
    for (struct socket *sock = newest; sock; sock = sock->older)
        socket_lock(sock);
}

void socket_for_each_locked(void (*visit)(struct socket *sock, void *argument), void *argument)
{
    for (struct socket *sock = newest; sock; sock = sock->older)
        if (sock->phase != PHASE_FREE)
            visit(sock, argument);
}

void socket_unlock_all(void)
{
    for (struct socket *sock = newest; sock; sock = sock->older)
        socket_unlock(sock);
}

void socket_pool_after_fork(void)
{
    pool_after_fork(&pool);
}

static void ring(struct watcher *watcher, enum change change, int fd)
{
    (void)change;
    (void)fd;
    sleep_ring(CONTAINER_OF(watcher, struct sleeper, watcher)->bell);
}

void socket_watch(struct socket *sock, struct sleeper *sleeper, struct bell *bell)
{
    *sleeper = (struct sleeper){.watcher = {.notice = ring, .is_thread = true}, .bell = bell};
    list_append(&sock->watchers, &sleeper->watcher.node);
}

void socket_unwatch(struct socket *sock, struct sleeper *sleeper)
{
    list_remove(&sock->watchers, &sleeper->watcher.node);
}

struct memberships socket_memberships(const struct socket *sock)
{
    struct memberships all = {0};

    LIST_EACH (node, &sock->watchers) {
        const struct watcher *watcher = CONTAINER_OF(node, struct watcher, node);

        if (watcher->is_thread)
            continue;
        all.in_seen_set |= watcher->seen->wait;
        all.in_unseen_set |= !watcher->seen->wait;
        all.in_mute_set |= !watcher->seen->look;
        all.input_wanted |= (watcher->interest & POLLIN) != 0;
        all.room_wanted |= (watcher->interest & POLLOUT) != 0;
    }
    return all;
}

void socket_tell(struct socket *sock, enum change change, int fd)
{
    LIST_EACH (node, &sock->watchers) {
        struct watcher *watcher = CONTAINER_OF(node, struct watcher, node);

        watcher->notice(watcher, change, fd);
    }
}

void socket_wake(struct socket *sock)
{
    socket_tell(sock, CHANGE_WAKE, -1);
    if (sock->awaiters > 0) {
        sock->pulse++;
        futex_wake(&sock->pulse, INT_MAX);
    }
}

void socket_changed(struct socket *sock)
{
    sock->edges++;
    socket_wake(sock);
}

bool socket_await(struct socket *sock, bool (*done)(const struct socket *sock), uint64_t deadline)
{
    const uint64_t generation = sock->generation;

    while (sock->generation == generation && !done(sock) && clock_now() < deadline) {
        const uint32_t pulse = sock->pulse;

        sock->awaiters++;
        socket_unlock(sock);
        futex_wait(&sock->pulse, pulse, deadline);
        socket_lock(sock);
        sock->awaiters--;
    }
    return sock->generation == generation;
}

void socket_locate(struct socket *sock)
{
    struct stats *stats = &sock->stats;

    if (stats->own.local.any.sa_family == AF_UNSPEC &&
        kernel_own_address(sock->fd, &stats->own.local))
        stats->record->local = stats->own.local;
}

void socket_learn_port(struct socket *sock)
{
    union endpoint own;

    if (sock->traits.port == 0 && kernel_own_address(sock->fd, &own))
        sock->traits.port = endpoint_port(&own);
}

struct record socket_snapshot(const struct socket *sock)
{
    struct record record = *sock->stats.record;

    if (record.carrier == CARRIER_TCP && record.reason == REASON_NONE &&
        (sock->life != LIFE_OPEN || !sock->spell))
        records_explain(&record,
                        sock->phase == PHASE_UNCONNECTED ? DETAIL_NOT_BUSY : DETAIL_CLOSED_EARLY);
    if (record.detail == DETAIL_HANDSHAKE_DUE && sock->life != LIFE_OPEN)
        records_explain(&record, DETAIL_CLOSED_WAITING);
    if (record.detail == detail_far(DETAIL_CALLING) && sock->life != LIFE_OPEN)
        records_explain(&record, detail_far(DETAIL_CLOSED_CALLING));
    return record;
}

void socket_set_reason(struct socket *sock, enum detail detail)
{
    if (detail && sock->phase == PHASE_SHIFTED && !sock->stats.own.detail &&
        sock->stats.record->shifts > 0)
        records_count_return(detail_reason(detail));
    records_explain(&sock->stats.own, detail);
    records_explain(sock->stats.record, detail);
}

void socket_log(const struct socket *sock, const char *format, ...)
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
    log_line("%s - %s: %s", endpoint_format(&sock->stats.own.local, local),
             endpoint_format(&sock->stats.own.peer, peer), text);
}

void socket_log_reason(struct socket *sock, const char *event, enum detail detail)
{
    const enum reason reason = detail_reason(detail);
    char text[DETAIL_TEXT_SIZE];

    if (!settings.log)
        return;
    sock->logged = detail;
    socket_log(sock, "%s (%s): %s; %s", event, reason_word(reason), reason_text(reason),
               detail_format(detail, text));
}
