#include "socket/life/handshake.h"

#include "base/pool.h"
#include "base/sys.h"
#include "socket/core/kernel.h"
#include "socket/life/attach.h"
#include "socket/life/invitation.h"
#include "socket/life/policy.h"

#define RECHECK (20 * MILLISECOND)

/* A handshake whose turn comes with less than this part of its time left is not worth beginning. */
#define LEAST_SHARE 8

static struct pool pool = POOL_OF(struct peer_request);

static struct socket *lock_socket_of(struct handshake_request *request)
{
    struct socket *sock = CONTAINER_OF(request->task, struct socket, task);

    socket_lock(sock);
    return sock;
}

static void share_port(struct handshake_request *request, bool share)
{
    struct socket *sock = lock_socket_of(request);

    if (share)
        sock->attempt.reuses_address = sys_get_option(sock->fd, SOL_SOCKET, SO_REUSEADDR);
    sys_set_option(sock->fd, SOL_SOCKET, SO_REUSEADDR, share || sock->attempt.reuses_address);
    socket_unlock(sock);
}

static int open_token(struct handshake_request *request)
{
    struct socket *sock = lock_socket_of(request);
    const int token = sock->fd >= 0 ? kernel_open_token(sock->fd) : -1;

    socket_unlock(sock);
    return token;
}

static struct route_flow describe_route(struct peer_request *request)
{
    struct socket *sock = lock_socket_of(&request->handshake);
    struct route_flow flow =
        route_flow_of(sock->fd, &request->handshake.local, &request->handshake.peer);

    flow.may_clamp_mss = sock->traits.may_clamp_mss;
    socket_unlock(sock);
    return flow;
}

static enum detail failure_of(const struct peer_request *request, enum reason reason)
{
    const enum detail detail = detail_within(reason, request->handshake.detail);

    return peer_add_advice(
        request, detail == detail_plain(REASON_NO_PEER) ? detail_far(DETAIL_UNANSWERED) : detail);
}

static struct shm_tally take_tally(struct peer_request *request)
{
    struct socket *sock = lock_socket_of(&request->handshake);
    const struct shm_tally tally = kernel_tally(sock->fd, sock->stats.own.accepted);

    socket_unlock(sock);
    return tally;
}

static void explain(struct peer_request *request, enum detail detail)
{
    struct socket *sock = lock_socket_of(&request->handshake);

    if (sock->phase == PHASE_HANDSHAKE)
        policy_explain(sock, detail);
    socket_unlock(sock);
}

static void finish(struct handshake_request *request, struct channel *channel, enum reason reason)
{
    struct socket *sock = lock_socket_of(request);

    peer_end_handshake(sock->request, channel != NULL);
    sock->attempt.channel = channel;
    sock->attempt.traffic_class = request->traffic_class;
    sock->attempt.follows_socket_class = sock->request->follows_socket_class;
    sock->attempt.failure = channel ? DETAIL_NONE : failure_of(sock->request, reason);
    service_wake(&sock->task);
    socket_unlock(sock);
}

static struct peer_request request_of(struct socket *sock)
{
    return (struct peer_request){
        .handshake = {.local = sock->stats.own.local,
                      .peer = sock->stats.own.peer,
                      .task = &sock->task,
                      .lock = &sock->lock,
                      .listens = !sock->stats.own.accepted,
                      .is_early = sock->backoff.start == START_EARLY && sock->backoff.attempts == 1,
                      .is_forced = socket_is_forced(sock),
                      .deadline = sock->attempt.until,
                      .open_token = open_token,
                      .share_port = share_port,
                      .finish = finish},
        .use = sock->use,
        .is_long_shot = backoff_is_long_shot(&sock->backoff),
        .is_known = sock->backoff.peer_is_known || socket_is_eager(sock),
        .is_invited = invitation_take(sock),
        .network = peer_network_of(sock->fd),
        .describe_route = describe_route,
        .notice = &sock->notice,
        .take_tally = take_tally,
        .explain = explain};
}

/* A forced connection's first byte may have come too late for its sender to have answered. */
static bool takes_more_time(struct socket *sock)
{
    const uint64_t timeout = config_meet_timeout(), now = clock_now();

    if (now < sock->attempt.until || now >= sock->first_byte_at + timeout / 2)
        return false;
    sock->attempt.until = sock->first_byte_at + timeout;
    service_wake(&sock->task);
    return true;
}

static void note_failure(struct socket *sock, enum detail detail)
{
    if (takes_more_time(sock))
        return;
    if (detail == DETAIL_MAX_MEETINGS || detail_reason(detail) == REASON_NO_PEER)
        invitation_await(sock);
    policy_note_failure(sock, detail);
}

/* Its time runs only from when the last of those ahead of it got a channel. False if it is over. */
static bool leave_queue_in_time(struct socket *sock)
{
    const uint64_t timeout = config_meet_timeout();

    peer_leave_queue(sock->request);
    sock->attempt.until =
        clock_later(sock->attempt.until, peer_last_success(sock->request) + timeout);
    return clock_now() + timeout / LEAST_SHARE <= sock->attempt.until;
}

static void start(struct socket *sock)
{
    enum reason reason;

    if (!sock->request && !(sock->request = pool_take(&pool))) {
        note_failure(sock, DETAIL_NO_STREAM);
        return;
    }
    if (sock->request->place.listed && !leave_queue_in_time(sock)) {
        note_failure(sock, DETAIL_MAX_MEETINGS);
        return;
    }
    /* A later preload or a BPF hook may have changed it. MPTCP's counters are one subflow's. */
    if (sys_get_option(sock->fd, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP) {
        policy_bar(sock, DETAIL_NOT_TCP);
        return;
    }
    *sock->request = request_of(sock);
    socket_unlock(sock);

    const enum peer_start outcome = peer_start_handshake(sock->request, &reason);
    const uint64_t now = clock_now();

    socket_lock(sock);
    if (sock->phase != PHASE_HANDSHAKE || sock->life != LIFE_OPEN)
        return;
    if (outcome == PEER_STARTED) {
        reason = sock->request->search ? REASON_NONE : sock->request->handshake.refusal;
        /* A stream that ended for no reason was closed, and its FIN is on the way. */
        if (reason || sock->stats.own.reason || sock->stats.record->shifts == 0)
            policy_explain(sock, reason
                                     ? failure_of(sock->request, reason)
                                     : peer_add_advice(sock->request, detail_far(DETAIL_CALLING)));
    } else if (outcome == PEER_NOT_YET && now < sock->attempt.until) {
        service_wake_at(&sock->task, now + RECHECK);
    } else if (outcome == PEER_QUEUED && now < sock->attempt.until) {
        invitation_await(sock);
        service_wake_at(&sock->task, sock->attempt.until);
    } else if (outcome == PEER_SKIPPED) {
        invitation_await(sock);
        sock->phase = PHASE_TCP;
        policy_explain(sock, detail_far(DETAIL_NO_TURN));
        backoff_after_skip(&sock->backoff, now);
    } else {
        note_failure(sock, failure_of(sock->request, reason));
    }
}

static void withdraw_if_unwanted(struct socket *sock)
{
    if (sock->phase == PHASE_HANDSHAKE && (sock->life != LIFE_OPEN || policy_is_held(HOLD_TASKS)))
        sock->phase = PHASE_TCP;
    if (sock->phase == PHASE_HANDSHAKE || !sock->request)
        return;
    peer_leave_queue(sock->request);
    if (sock->request->carrier) {
        socket_unlock(sock);
        peer_cancel_handshake(sock->request);
        socket_lock(sock);
    }
    handshake_forget(sock);
}

/* Says why, so that the peer does not take the channel for broken. */
static void refuse(const struct socket *sock, struct channel *channel, enum detail detail)
{
    const struct control_message why = {
        CONTROL_RETURN, {detail_reason(detail), sock->barred != DETAIL_NONE, detail}};

    channel->ops->post(channel, &why);
    channel->peer->ops->destroy(channel);
}

static enum detail why_called_off(const struct socket *sock)
{
    if (sock->barred)
        return sock->barred;
    if (sock->life != LIFE_OPEN)
        return DETAIL_CLOSED_EARLY;
    return sock->stats.own.reason == REASON_ESCAPE ? sock->stats.own.detail : DETAIL_SUSPENDED;
}

static void take_channel(struct socket *sock, struct channel *channel)
{
    if (sock->phase != PHASE_HANDSHAKE) {
        refuse(sock, channel, why_called_off(sock));
        return;
    }

    const enum detail detail = attach_channel(sock, channel);

    if (detail == DETAIL_NONE)
        return;
    refuse(sock, channel, detail);
    sock->has_had_channel |= detail == DETAIL_RELATIVE_USES;
    policy_note_failure(sock, detail);
}

void handshake_tend(struct socket *sock)
{
    withdraw_if_unwanted(sock);

    const struct attempt answer = sock->attempt;

    if (answer.channel && sock->phase == PHASE_HANDSHAKE && policy_is_held(HOLD_STREAMS))
        return;
    sock->attempt.channel = NULL;
    sock->attempt.failure = DETAIL_NONE;
    if (answer.channel)
        take_channel(sock, answer.channel);
    if (answer.failure && sock->phase == PHASE_HANDSHAKE)
        note_failure(sock, answer.failure);
    if (sock->phase == PHASE_HANDSHAKE && !(sock->request && sock->request->carrier))
        start(sock);
    withdraw_if_unwanted(sock);
    peer_call_next();
}

void handshake_forget(struct socket *sock)
{
    if (sock->request) {
        *sock->request = (struct peer_request){0};
        pool_give(&pool, sock->request);
    }
    sock->request = NULL;
}

/* `request` is the service thread's, which may be at work on it. */
bool handshake_relies_on_route(const struct socket *sock)
{
    if (socket_is_forced(sock))
        return false;
    if (sock->spell)
        return !sock->spell->stream.terms.lossless;
    return sock->phase == PHASE_HANDSHAKE && !endpoint_is_loopback(&sock->stats.own.peer);
}
