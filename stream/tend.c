#include "stream/tend.h"

#include "base/clock.h"
#include "base/sys.h"
#include "stream/activity.h"
#include "stream/close.h"
#include "stream/engine.h"
#include "stream/kernel.h"
#include "stream/meet.h"
#include "stream/neglect.h"
#include "stream/rx.h"
#include "stream/share.h"
#include "stream/sleep.h"
#include "stream/stall.h"
#include "stream/tx.h"

#include <netinet/tcp.h>

/*
 * If the service slept on a link's descriptor beside the program, each wake-up would cost two.
 * So it stays away while the program keeps coming back, and looks now and then whether it still
 * does: soon the first time, and less often after that.
 */
#define FIRST_LEASE (10 * MILLISECOND)
#define RENEWED_LEASE (40 * MILLISECOND)

static void tend_kernel(struct task *task)
{
    struct conn *conn = CONTAINER_OF(task, struct conn, kernel_task);

    conn_lock(conn);
    if (conn->phase == PHASE_ENGAGED && conn->fd >= 0 && !conn->stands_in) {
        const bool is_news = kernel_unread(conn->fd) > 0 || conn->tx.state != TX_LINK ||
                             kernel_input_ended(conn->fd);

        rx_inspect(conn);
        conn_advance(conn);
        neglect_check(conn, clock_now());
        conn->edges += is_news;
        conn_wake(conn);
        if (conn->closed || !conn->link)
            service_wake(&conn->task);
    }
    conn_unlock(conn);
}

bool tend_watch_socket(struct conn *conn)
{
    return service_watch(&conn->kernel_task, conn->fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET);
}

void tend_clear(struct conn *conn)
{
    if (conn->spill_area)
        sys_munmap(conn->spill_area, conn->spill_size);
    conn->spill_area = NULL;
    conn->rx = (struct rx){
        .tcp_end = NOWHERE, .plain_from = NOWHERE, .proof_at = NOWHERE, .shut = conn->rx.shut};
    conn->tx = (struct tx){.precounted = conn->tx.precounted};
    conn->proof = (struct proof){0};
    conn->steady = conn->link_dead = conn->handing_back = conn->may_meet_again = false;
    conn->lease_until = conn->stall_since = conn->service_wants = 0;
    conn->activity.sent = conn->activity.arrived = conn->activity.busy_since = 0;
    conn->neglect = (struct neglect){0};
    conn->short_way_limit = 0;
}

/* The areas are reserved now, so that leaving the link never depends on finding memory. */
bool tend_engage_residue(struct conn *conn, size_t leftover_size, size_t backlog_size)
{
    tend_clear(conn);
    conn->spill_size = leftover_size + backlog_size + TX_HOLD_SIZE;
    conn->spill_area = sys_map(conn->spill_size, MAP_PRIVATE);
    if (!conn->spill_area || !tend_enrol(conn) ||
        !(conn->kernel_task.enrolled || service_enrol(&conn->kernel_task, tend_kernel)) ||
        !tend_watch_socket(conn)) {
        tend_clear(conn);
        return false;
    }
    conn->rx.leftover.head = conn->rx.leftover.tail = conn->spill_area;
    conn->tx.hold_end = conn->spill_area + conn->spill_size;
    conn->tx.backlog.head = conn->tx.backlog.tail = conn->tx.hold_end - TX_HOLD_SIZE;
    conn->phase = PHASE_ENGAGED;
    return true;
}

bool tend_engage(struct conn *conn, struct link *link)
{
    if (!share_engage(conn)) {
        meet_never(conn, REASON_FORK);
        return false;
    }
    /* The leftover can be filled twice: by shutdown(SHUT_RDWR), and when the link ends. */
    if (!tend_engage_residue(conn, 2 * link->receive_window,
                             link->reclaim_limit + TX_CONTROL_SIZE)) {
        meet_failed(conn, REASON_RESOURCES, false);
        return false;
    }
    conn->link = link;
    link->no_delay = kernel_get_int(conn->fd, IPPROTO_TCP, TCP_NODELAY);
    conn->rx.leftover_path = link->copy_path;
    conn->proof.trusted = link->local;
    conn->proof.deadline = clock_now() + settings.meet_timeout_ms * MILLISECOND;
    memcpy(conn->record->device, link->device, sizeof link->device);
    conn_set_reason(conn, REASON_NONE);
    conn_log(conn, "link up on %s", link->local ? "shared memory" : link->device);
    conn_tell(conn, CHANGE_ENGAGED, -1);
    return true;
}

static void disengage(struct conn *conn, bool parked)
{
    const bool never_trusted = !conn->proof.trusted && !conn->handing_back && !conn->closed;
    const bool may_retry = conn->may_meet_again && !conn->tx.shut;

    if (conn->fd >= 0)
        service_unwatch(conn->fd);
    conn->phase = PHASE_PLAIN;
    conn->foreign = parked;
    conn->error = 0;
    tend_clear(conn);
    if (never_trusted && !parked && conn->facts.reason != REASON_NONE)
        meet_failed(conn, conn->facts.reason, may_retry && !conn->share);
    if (!parked)
        share_settle(conn);
    conn_tell(conn, CHANGE_DISENGAGED, -1);
}

static void release_link(struct conn *conn)
{
    struct link *link = conn->link;

    activity_sample(conn);
    conn_tell(conn, CHANGE_LINK_ENDING, -1);
    service_unwatch(link->fd);
    if (link->arrived > 0 && conn->proof.trusted)
        conn->record->carrier = (uint8_t)link->carrier;
    conn->link = NULL;
    conn->steady = false;
    tx_update_guard(conn);
    if (conn->closed && !conn_needs_socket(conn))
        conn_let_go(conn);
    conn_wake(conn);
    conn_unlock(conn);
    link->ops->destroy(link);
    conn_lock(conn);
}

/* Whether the program's threads can be left to hear the link for now. */
static bool renew_lease(struct conn *conn, uint64_t now)
{
    const bool may_stay_away = conn->steady && !conn->link->urgent;

    if (may_stay_away && now >= conn->lease_until && conn->attended) {
        conn->attended = false;
        conn->lease_until = now + (conn->lease_until ? RENEWED_LEASE : FIRST_LEASE);
    }
    if (!may_stay_away || now >= conn->lease_until)
        conn->lease_until = 0;
    else
        service_wake_at(&conn->task, conn->lease_until);
    return conn->lease_until != 0;
}

static void listen_to_link(struct conn *conn)
{
    struct link *link = conn->link;

    /* In this order, so that an epoll set finds either the doorbell rung or its item hot. */
    if (sys_events_now(link->fd, POLLIN)) {
        conn_wake(conn);
        link->ops->drain(link);
    }
    do {
        conn->service_wants = conn_unattended_wants(conn);
        link->ops->arm(link, conn->service_wants);
        conn_refresh(conn, conn->service_wants);
    } while (!conn->link_dead && (conn_unattended_wants(conn) & ~conn->service_wants));
    if (!conn->link_dead && !service_watch(&conn->task, link->fd, EPOLLIN | EPOLLONESHOT))
        conn_hand_back(conn, REASON_RESOURCES);
}

static bool has_come(struct conn *conn, uint64_t deadline, uint64_t now)
{
    if (now < deadline)
        service_wake_at(&conn->task, deadline);
    return now >= deadline;
}

static void check_deadlines(struct conn *conn, uint64_t now)
{
    stall_check(conn, now);
    if (tx_is_held(&conn->tx) && has_come(conn, conn->tx.hold_until, now))
        conn_fail_link(conn, REASON_LINK_FAILED);
    if (!conn->proof.trusted && has_come(conn, conn->proof.deadline, now)) {
        conn->may_meet_again = !conn->handing_back;
        conn_fail_link(conn, REASON_UNPROVEN);
    }
}

static void tend_link(struct conn *conn)
{
    struct link *link = conn->link;
    const uint64_t now = clock_now();

    if (link->ops->tend && link->ops->tend(link, now))
        conn_wake(conn);
    activity_check(conn, now);
    if (!conn->link_dead)
        check_deadlines(conn, now);
    conn_advance(conn);
    if (!conn->link_dead && !renew_lease(conn, now))
        listen_to_link(conn);
    /* What came just before the link was armed rings no bell. */
    activity_sample(conn);
}

/* Once the peer's kernel has all that was sent, and the FIN, a reset can destroy nothing. */
static void linger(struct conn *conn)
{
    if (conn->link || !tx_is_flushed(&conn->tx))
        return;
    if (!conn->tx.shut_done)
        sys_shutdown(conn->fd, SHUT_WR);
    conn->tx.shut_done = true;
    conn->lingering = kernel_unacknowledged(conn->fd) > 0 && !kernel_is_dead(conn->fd);
}

static void tend_engaged(struct conn *conn)
{
    const enum reason wanted = share_wanted(conn);

    if (wanted)
        conn_hand_back(conn, wanted);
    if (conn_has_live_link(conn))
        tend_link(conn);
    neglect_check(conn, clock_now());
    conn_advance(conn);
    if (conn->link && conn_link_is_spent(conn))
        release_link(conn);
    if (conn->lingering)
        linger(conn);
    if (conn->link)
        return;

    const bool is_left_to_others = conn->closed && !conn->tx.closing && tx_is_flushed(&conn->tx);

    if (conn_is_drained(conn))
        disengage(conn, false);
    else if ((wanted || is_left_to_others) && !conn->tx.closing)
        disengage(conn, share_park(conn));
}

static void retire(struct conn *conn)
{
    if (conn->kernel_task.enrolled)
        service_retire(&conn->kernel_task);
    share_stop_heeding(conn);
    if (conn->phase == PHASE_MEETING)
        return;
    service_retire(&conn->task);
    conn->served = false;
    sleep_release_bells();
    conn_wake(conn);
    conn_free_if_done(conn);
}

static void tend(struct task *task)
{
    struct conn *conn = CONTAINER_OF(task, struct conn, task);

    conn_lock(conn);
    if (conn->phase != PHASE_ENGAGED)
        meet_tend(conn);
    if (conn->phase == PHASE_ENGAGED) {
        conn->being_tended = true;
        tend_engaged(conn);
        conn->being_tended = false;
    }
    if (conn->closed && conn->fd >= 0 && !conn_needs_socket(conn))
        conn_let_go(conn);
    if (conn->phase != PHASE_ENGAGED)
        retire(conn);
    conn_unlock(conn);
}

bool tend_enrol(struct conn *conn)
{
    if (!conn->served && service_enrol(&conn->task, tend)) {
        conn->served = true;
        sleep_retain_bells();
    }
    return conn->served;
}
