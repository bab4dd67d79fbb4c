#include "stream/process.h"

#include "base/own_fd.h"
#include "base/real.h"
#include "base/self.h"
#include "stream/close.h"
#include "stream/descriptors.h"
#include "stream/engine.h"
#include "stream/escape.h"
#include "stream/family.h"
#include "stream/meet.h"
#include "stream/raw_call.h"
#include "stream/records.h"
#include "stream/report.h"
#include "stream/sleep.h"
#include "stream/table.h"

#include <pthread.h>

static OFTEN_DATA _Atomic bool started;
static OFTEN_DATA _Atomic bool inert;
static OFTEN_DATA bool configured;

static void load_configuration(void)
{
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    lock_take(&table_lock);
    if (!started) {
        configured = config_load();
        raw_call_start();
        service_after_stop(sleep_after_stop);
    }
    started = true;
    lock_release(&table_lock);
    pthread_setcancelstate(cancel_state, NULL);
}

OFTEN bool stream_start(void)
{
    if (inert || service_is_this_thread() || self_seems_borrowed())
        return false;
    if (!started) {
        signals_intercept();

        const int saved_errno = stream_enter();

        load_configuration();
        stream_leave(saved_errno);
    }
    return true;
}

OFTEN bool stream_is_configured(void)
{
    return configured;
}

bool stream_is_inert(void)
{
    return inert;
}

bool stream_may_act(void)
{
    return started && !inert && signal_state.depth == 0 && !service_is_this_thread() &&
           !self_is_borrowed();
}

static void note_if_active(struct conn *conn, void *active)
{
    *(bool *)active |= conn->descriptors > 0 && !conn_is_settled(conn);
}

bool stream_is_active(void)
{
    bool active = false;

    if (!stream_may_act())
        return false;

    const int saved_errno = stream_enter();

    conn_for_each(note_if_active, &active);
    stream_leave(saved_errno);
    return active;
}

static void begin_close(struct conn *conn, void *unused)
{
    (void)unused;
    conn_close(conn);
}

static void finish_close(struct conn *conn, void *deadline)
{
    if (conn->phase == PHASE_ENGAGED && conn->closed)
        conn_finish_close(conn, *(const uint64_t *)deadline);
}

void stream_exit(void)
{
    if (!stream_may_act())
        return;

    const int saved_errno = stream_enter();
    uint64_t deadline = escape_deadline();

    meet_hold();
    conn_for_each(begin_close, NULL);
    conn_for_each(finish_close, &deadline);
    stream_leave(saved_errno);
}

static void begin_hand_back(struct conn *conn, void *reason)
{
    if (conn->phase == PHASE_ENGAGED && !conn->closed)
        conn_hand_back(conn, *(const enum reason *)reason);
    else if (conn->served)
        service_wake(&conn->task);
}

static bool is_unserved(const struct conn *conn)
{
    return !conn->served;
}

static void finish_hand_back(struct conn *conn, void *argument)
{
    const uint64_t deadline = *(const uint64_t *)argument;
    bool exists = true;

    /* What is parked waits until a holder uses the socket, and the peer must not wait for that. */
    if (conn->phase == PHASE_ENGAGED && conn->share && !conn_finish_sending(conn, deadline))
        return;
    if (conn->phase == PHASE_ENGAGED && !conn->closed && share_part(conn, REASON_FORK))
        exists = conn_finish_parting(conn, deadline);
    else if (conn->phase == PHASE_ENGAGED)
        exists = conn_finish_escape(conn, deadline);
    if (exists)
        conn_await(conn, is_unserved, escape_deadline());
}

static void hand_all_back(enum reason reason)
{
    uint64_t deadline = escape_deadline();

    conn_for_each(begin_hand_back, &reason);
    conn_for_each(finish_hand_back, &deadline);
}

static void leave(struct conn *conn, void *unused)
{
    (void)unused;
    share_leave(conn);
    report_connection(conn);
}

bool stream_before_exec(void)
{
    if (started && !inert && self_is_borrowed())
        stream_escape_inheritable();
    if (!stream_may_act())
        return false;

    const int saved_errno = stream_enter();

    meet_hold();
    stream_escape_inheritable();
    hand_all_back(REASON_ESCAPE);
    conn_for_each(leave, NULL);
    stream_leave(saved_errno);
    return true;
}

static void rejoin(struct conn *conn, void *unused)
{
    (void)unused;
    if (!conn->closed)
        share_rejoin(conn);
}

void stream_after_failed_exec(void)
{
    const int saved_errno = stream_enter();

    conn_for_each(rejoin, NULL);
    meet_release();
    stream_leave(saved_errno);
}

static bool suspend(enum reason reason)
{
    if (!stream_may_act())
        return false;

    const int saved_errno = stream_enter();

    meet_hold();
    hand_all_back(reason);
    meet_rest();
    service_await_end(escape_deadline());
    stream_leave(saved_errno);
    return true;
}

bool stream_suspend(void)
{
    return suspend(REASON_SANDBOX);
}

void stream_resume(void)
{
    meet_release();
}

void stream_before_thread_ban(void)
{
    if (!stream_may_act())
        return;

    const int saved_errno = stream_enter();

    service_keep();
    stream_leave(saved_errno);
}

static void escape_each(enum reason reason, bool only_shared)
{
    for (int fd = stream_next(0); fd >= 0; fd = stream_next(fd + 1)) {
        struct conn *conn = table_use(fd, reason);

        if (!conn)
            continue;
        if (conn->share || !only_shared)
            conn_escape(conn, reason);
        conn_unlock(conn);
    }
}

void stream_abandon_all(void)
{
    if (!stream_may_act())
        return;

    const int saved_errno = stream_enter();

    escape_each(REASON_SANDBOX, false);
    stream_leave(saved_errno);
}

bool stream_vacate(void)
{
    if (own_fd_next(0) < 0 || !stream_may_act())
        return false;

    const int saved_errno = stream_enter();

    meet_hold();
    escape_each(REASON_RESOURCES, true);
    stream_leave(saved_errno);
    suspend(REASON_RESOURCES);

    stream_enter();
    family_close();
    records_hide();
    meet_release();
    meet_release();
    stream_leave(saved_errno);
    return true;
}

void stream_go_inert(void)
{
    if (inert || self_is_borrowed())
        return;
    if (stream_suspend()) {
        stream_abandon_all();
        stream_vacate();
        for (int fd = stream_next(0); fd >= 0; fd = stream_next(fd + 1))
            stream_forget(fd);
    }
    inert = true;
    signals_withdraw();
}
