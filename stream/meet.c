#include "stream/meet.h"

#include "base/clock.h"
#include "base/self.h"
#include "base/sys.h"
#include "sdp/sdp.h"
#include "shm/shm.h"
#include "stream/engine.h"
#include "stream/hidden.h"
#include "stream/kernel.h"
#include "stream/netdev.h"
#include "stream/process.h"
#include "stream/records.h"
#include "stream/route.h"
#include "stream/share.h"
#include "stream/tend.h"

#define MOST_ROUNDS 4
#define CALLS_BEFORE_BLAME 8

/* A caller holds next to nothing between two tries, and must be there for whoever listens. */
#define CALLERS_PER_LISTENER 16

#define RECHECK (20 * MILLISECOND)

static _Atomic unsigned holds;

/* The service thread's own. */
static struct {
    uint64_t pending[2]; /* by `listens` */
    uint64_t network;    /* the cookie of its namespace, once known */
} meetings;

static _Atomic bool carriers_used;
static struct task rest_task;

OFTEN void meet_apply_rules(struct conn *conn)
{
    const struct record *facts = &conn->facts;

    conn->use = facts->accepted ? config_use(ROLE_SERVER, &facts->local)
                                : config_use(ROLE_CLIENT, &facts->peer);
    conn->eager = conn_is_forced(conn) || conn->is_sdp || settings.shift_after == 0;
    if (!stream_is_configured())
        meet_never(conn, REASON_CONFIG);
    else if (conn->use == USE_TCP || (conn->use == USE_AUTO && settings.carriers == 0))
        meet_never(conn, REASON_RULE);
    else if (conn->unfit)
        meet_never(conn, conn->unfit);
}

void meet_never(struct conn *conn, enum reason reason)
{
    if (conn->phase == PHASE_UNCONNECTED)
        conn->unfit = reason;
    if (conn->phase != PHASE_COUNTING && conn->phase != PHASE_MEETING)
        return;
    conn->phase = PHASE_PLAIN;
    conn_set_reason(conn, reason);
    share_settle(conn);
    if (conn->served)
        service_wake(&conn->task);
}

void meet_failed(struct conn *conn, enum reason reason, bool may_retry)
{
    conn->phase = PHASE_COUNTING;
    conn->effort = 0;
    conn_set_reason(conn, reason);
    if (conn_is_forced(conn)) {
        conn_log(conn, "a rule demands %s, and there is no link",
                 conn->use == USE_SHM ? "shm" : "rdma");
        conn_reset(conn, reason);
    } else {
        conn_log(conn, "staying on TCP (%s): %s", reason_word(reason), reason_text(reason));
    }
    if (conn_is_forced(conn) || !may_retry || ++conn->rounds >= MOST_ROUNDS)
        meet_never(conn, reason);
}

/* connect() may have had a wildcard, been redirected by a later preload, or not finished. */
static bool confirm_peer(struct conn *conn)
{
    if (!kernel_peer_address(conn->fd, &conn->facts.peer))
        return false;
    conn->record->peer = conn->facts.peer;
    conn->connected = true;
    return true;
}

/* One that meets early may not have come to its first wait, and one that has met has had some. */
static void blame_hidden_calls(struct conn *conn)
{
    if (conn->effort / MEET_CALL_EFFORT < CALLS_BEFORE_BLAME || conn->rounds > 0)
        return;
    conn->effort = 0;
    conn_set_reason(conn, REASON_HIDDEN_IO);
}

void meet_begin(struct conn *conn)
{
    if (conn->phase == PHASE_COUNTING && !hidden_allows_meeting(conn)) {
        blame_hidden_calls(conn);
        return;
    }
    if (conn->phase != PHASE_COUNTING || conn->closed || conn->foreign || holds > 0 ||
        signals_in_handler() || !confirm_peer(conn))
        return;
    records_locate(conn);
    if (!share_is_ours(conn) || self_is_borrowed()) {
        meet_never(conn, REASON_FORK);
    } else if (!tend_enrol(conn)) {
        meet_failed(conn, REASON_RESOURCES, true);
    } else {
        conn->phase = PHASE_MEETING;
        conn->meet_until = clock_now() + settings.meet_timeout_ms * MILLISECOND;
        service_wake(&conn->task);
    }
}

static void share_port(struct meeting_request *request, bool share)
{
    struct conn *conn = CONTAINER_OF(request, struct conn, request);

    conn_lock(conn);
    if (share)
        conn->reuses_address = kernel_get_int(conn->fd, SOL_SOCKET, SO_REUSEADDR);
    kernel_set_int(conn->fd, SOL_SOCKET, SO_REUSEADDR, share || conn->reuses_address);
    conn_unlock(conn);
}

static void end_request(struct conn *conn)
{
    conn->meeting = NULL;
    meetings.pending[conn->request.listens]--;
}

static void finish(struct meeting_request *request, struct link *link, enum reason reason)
{
    struct conn *conn = CONTAINER_OF(request, struct conn, request);

    conn_lock(conn);
    end_request(conn);
    if (link)
        link->task = &conn->task;
    conn->met = link;
    conn->unmet = link ? REASON_NONE : reason;
    service_wake(&conn->task);
    conn_unlock(conn);
}

static uint64_t network_of(int fd)
{
    uint64_t cookie = 0;
    socklen_t length = sizeof cookie;

    sys_getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &length);
    return cookie;
}

/* In another namespace the same addresses and ports name another connection. */
static enum reason check_network(const struct conn *conn)
{
    if (meetings.network == 0) {
        const int probe = sys_socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

        if (probe < 0)
            return REASON_RESOURCES;
        meetings.network = network_of(probe);
        sys_close(probe);
    }
    return network_of(conn->fd) == meetings.network ? REASON_NONE : REASON_SANDBOX;
}

/* The connection is not locked. An end that may be encrypted still meets, to tell the other. */
static enum reason check_route(struct meeting_request *request, enum use use)
{
    struct conn *conn = CONTAINER_OF(request, struct conn, request);

    conn_lock(conn);

    struct route_flow flow = route_flow_of(conn->fd, &request->local, &request->peer);

    flow.may_clamp_mss = conn->may_clamp_mss;
    conn_unlock(conn);

    const enum reason reason = use == USE_RDMA ? REASON_NONE : route_check(&flow);

    request->path_mtu = flow.mtu;
    if (reason != REASON_ENCRYPTED && reason != REASON_SANDBOX)
        return reason;
    request->refusal = reason;
    return REASON_NONE;
}

bool meet_relies_on_route(const struct conn *conn)
{
    if (conn_is_forced(conn))
        return false;
    if (conn->link)
        return !conn->link->local;
    return conn->phase == PHASE_MEETING && conn->meeting != &shm_meeting;
}

/* A forced rule names its carrier, whatever the carriers setting says. */
static enum reason ask_carrier(enum use use, struct meeting_request *request,
                               const struct meeting_ops **chosen)
{
    const bool shm = use == USE_SHM || (use == USE_AUTO && (settings.carriers & ALLOW_SHM));
    const bool rdma = use == USE_RDMA || (use == USE_AUTO && (settings.carriers & ALLOW_RDMA));
    const bool loopback = endpoint_is_loopback(&request->peer);

    if (shm && (loopback || shm_peer_is_local(&request->local, &request->peer)))
        *chosen = &shm_meeting;
    else if (rdma && !loopback)
        *chosen = &sdp_meeting;
    else
        return use == USE_AUTO ? REASON_RULE : use == USE_SHM ? REASON_NO_PEER : REASON_NO_DEVICE;
    carriers_used = true;

    const enum reason reason = *chosen == &sdp_meeting ? check_route(request, use) : REASON_NONE;

    return reason ? reason : (*chosen)->start(request);
}

static bool is_passing(enum reason reason)
{
    return reason == REASON_NO_PEER || reason == REASON_RESOURCES || reason == REASON_SHORT;
}

/* False once the meeting's time is up. */
static bool postpone(struct conn *conn)
{
    const uint64_t now = clock_now();

    service_wake_at(&conn->task, now + RECHECK);
    return now < conn->meet_until;
}

static void start(struct conn *conn)
{
    const bool listens = !conn->facts.accepted;
    const struct meeting_ops *chosen = NULL;
    enum reason reason = check_network(conn);

    if (meetings.pending[listens] >= settings.max_meetings * (listens ? 1 : CALLERS_PER_LISTENER)) {
        if (postpone(conn))
            return;
        reason = REASON_RESOURCES;
    }
    conn->request = (struct meeting_request){.local = conn->facts.local,
                                             .peer = conn->facts.peer,
                                             .listens = listens,
                                             .deadline = conn->meet_until,
                                             .share_port = share_port,
                                             .finish = finish};
    if (!reason) {
        conn_unlock(conn);
        reason = ask_carrier(conn->use, &conn->request, &chosen);
        conn_lock(conn);
    }
    if (!reason) {
        conn->meeting = chosen;
        meetings.pending[listens]++;
    }
    if (conn->phase != PHASE_MEETING || (reason == REASON_SHORT && postpone(conn)))
        return;
    if (reason)
        meet_failed(conn, reason, is_passing(reason));
    else
        conn_set_reason(conn, conn->request.refusal ? conn->request.refusal : REASON_NO_PEER);
}

static void withdraw_if_unwanted(struct conn *conn)
{
    if (conn->phase == PHASE_MEETING && (conn->closed || holds > 0))
        conn->phase = PHASE_COUNTING;
    if (conn->phase == PHASE_MEETING || !conn->meeting)
        return;

    const struct meeting_ops *carrier = conn->meeting;

    end_request(conn);
    conn_unlock(conn);
    carrier->cancel(&conn->request);
    conn_lock(conn);
}

/* Says why, so that the peer does not take the link for broken. */
static void refuse(const struct conn *conn, struct link *link)
{
    const struct note why = {NOTE_HAND_BACK, {conn->closed ? REASON_SHORT : conn->facts.reason}};

    if (conn->closed || conn->phase == PHASE_PLAIN)
        link->ops->post(link, &why);
    link->ops->destroy(link);
}

void meet_tend(struct conn *conn)
{
    withdraw_if_unwanted(conn);

    struct link *link = conn->met;
    const enum reason unmet = conn->unmet;

    conn->met = NULL;
    conn->unmet = REASON_NONE;
    if (link && !(conn->phase == PHASE_MEETING && tend_engage(conn, link)))
        refuse(conn, link);
    if (unmet && conn->phase == PHASE_MEETING)
        meet_failed(conn, unmet, is_passing(unmet));
    if (conn->phase == PHASE_MEETING && !conn->meeting)
        start(conn);
    withdraw_if_unwanted(conn);
}

void meet_hold(void)
{
    holds++;
}

void meet_release(void)
{
    holds--;
}

static void rest(struct task *task)
{
    shm_meeting.rest();
    sdp_meeting.rest();
    meetings.network = 0;
    netdev_forget();
    service_retire(task);
}

void meet_rest(void)
{
    service_pause();
    if (carriers_used && (rest_task.enrolled || service_enrol(&rest_task, rest))) {
        carriers_used = false;
        service_wake(&rest_task);
    }
    service_resume();
}

void meet_after_fork(void)
{
    shm_meeting.after_fork();
    sdp_meeting.after_fork();
    memset(&meetings, 0, sizeof meetings);
    netdev_forget();
    rest_task = (struct task){0};
    carriers_used = false;
    holds = 0;
}
