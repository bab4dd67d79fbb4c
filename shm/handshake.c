/*
 * The caller offers a channel with its greeting, in the pages of a peer that the two processes have
 * or in new ones. The listener takes it and answers. Neither greets a process that is not known to
 * hold the far TCP socket: see shm/partner.h.
 */
#include "base/clock.h"
#include "base/os/own_fd.h"
#include "base/pool.h"
#include "base/sys.h"
#include "config/config.h"
#include "event/service.h"
#include "shm/doorbell.h"
#include "shm/folder/door.h"
#include "shm/greeting.h"
#include "shm/owner.h"
#include "shm/partner.h"
#include "shm/peer.h"
#include "shm/shm.h"

#include <errno.h>

/* Both ends become busy at nearly the same moment, so the first retry comes soon. */
#define FIRST_PAUSE (100 * MICROSECOND)
#define LONGEST_PAUSE (250 * MILLISECOND)
#define PAUSE_PER_CALLER (50 * MICROSECOND) /* a crowd is told when to call */
#define TOKEN_PATIENCE (250 * MILLISECOND)
#define BACKLOG 8
#define BUCKETS 256

struct handshake {
    struct task task;
    struct list_node node;
    struct handshake_request *request;
    struct shm_self self;
    uint64_t next_try; /* NEVER once a brief caller has had its try */
    uint64_t pause;
    int door;                   /* the socket that listens, or that is yet to bind */
    struct shm_door_id door_id; /* on a visit */

    /* Both are watched. They are kept apart so that a stranger never displaces a proven partner. */
    struct shm_partner partner;
    struct shm_partner candidate; /* has yet to show a token */
    uint64_t token_deadline;

    bool listening;
    struct shm_channel *offered;
    bool shuns_known_peers;
    enum reason last_error; /* what to say at the deadline */

    /* The handshake ends when one of these is set. */
    struct channel *channel;
    enum reason failure;
};

static struct list handshakes[BUCKETS]; /* by the client's port */

/* A socket that was refused can try again, so all callers share one until it gets through. */
static int unconnected = -1;
static size_t callers;

static void (*_Atomic missed_door_notice)(uint16_t port);

static struct pool pool = POOL_OF(struct handshake);

static uint16_t client_port(const struct handshake_request *request)
{
    return endpoint_port(shm_client_of(request));
}

static struct list *bucket_of(const struct handshake_request *request)
{
    return &handshakes[client_port(request) % BUCKETS];
}

static uint32_t own_window(void)
{
    return (uint32_t)(settings.window < SHM_WINDOW_MIN   ? SHM_WINDOW_MIN
                      : settings.window > SHM_WINDOW_MAX ? SHM_WINDOW_MAX
                                                         : settings.window);
}

static bool has_ended(const struct handshake *handshake)
{
    return handshake->channel || handshake->failure;
}

static void hang_up_on(struct shm_partner *partner)
{
    if (partner->fd >= 0)
        service_unwatch(partner->fd);
    shm_doorbell_close(partner->fd);
    partner->fd = -1;
}

static void discard(struct shm_channel *shm)
{
    if (shm->peer->doorbell < 0)
        shm_peer_retire(shm->peer);
    shm_channel_destroy(&shm->channel);
}

static void take_offer_back(struct handshake *handshake)
{
    if (handshake->offered)
        discard(handshake->offered);
    handshake->offered = NULL;
}

static void drop_partner(struct handshake *handshake)
{
    hang_up_on(&handshake->partner);
    take_offer_back(handshake);
}

/* Callers who wait in the backlog may have sent files: see shm/doorbell.h. */
static void close_door(int door)
{
    service_unwatch(door);
    sys_shutdown(door, SHUT_RDWR);
    for (int fd; (fd = sys_accept4(door, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
        own_fd_guard(fd);
        shm_doorbell_prepare(fd);
        shm_doorbell_close(fd);
    }
    own_fd_close(door);
}

static void dissolve(struct handshake *handshake)
{
    drop_partner(handshake);
    hang_up_on(&handshake->candidate);
    own_fd_close(handshake->self.token);
    if (handshake->listening && handshake->self.visit)
        shm_door_remove(&handshake->request->local, handshake->self.cookie);
    if (handshake->listening)
        close_door(handshake->door);
    else
        own_fd_close(handshake->door);
    service_retire(&handshake->task);
    list_remove(bucket_of(handshake->request), &handshake->node);
    if (!handshake->request->listens && --callers == 0) {
        own_fd_close(unconnected);
        unconnected = -1;
    }
    handshake->request->state = NULL;
    pool_give(&pool, handshake);
}

static enum reason blame(const struct handshake *handshake, enum detail detail)
{
    handshake->request->detail = detail;
    return detail_reason(detail);
}

static enum reason blame_call(const struct handshake *handshake, enum detail refused)
{
    return blame(handshake, detail_of_error(errno, refused));
}

/* After a send that failed. */
static void blame_sending(struct handshake *handshake)
{
    if (errno != EPIPE && errno != ECONNRESET)
        handshake->last_error = blame_call(handshake, DETAIL_NOT_SENT);
}

static bool greet(const struct handshake *handshake, struct shm_greeting greeting, int file)
{
    greeting.cookie = handshake->self.cookie;
    return shm_greeting_send(handshake->partner.fd, greeting, file);
}

static void refuse(struct handshake *handshake, enum reason reason)
{
    const enum detail detail = detail_within(reason, handshake->request->detail);

    greet(handshake, (struct shm_greeting){.refusal = reason, .detail = detail}, -1);
    handshake->failure = reason;
}

/* A peer's first Unix connection stays, as its doorbell. */
static void complete(struct handshake *handshake, struct shm_channel *shm, uint32_t window)
{
    const struct handshake_request *const request = handshake->request;

    shm_channel_set_window(shm, window);
    shm->peer->server_port = endpoint_port(request->listens ? &request->peer : &request->local);
    handshake->offered = NULL;
    handshake->channel = &shm->channel;
    if (shm->peer->doorbell < 0)
        shm->peer->door = handshake->door_id;
    if (handshake->self.visit)
        shm_channel_distrust(shm, handshake->self.visit->notice);
    if (shm->peer->doorbell >= 0)
        return;
    service_unwatch(handshake->partner.fd);
    shm_peer_connect(shm->peer, handshake->partner.fd);
    handshake->partner.fd = -1;
}

static void send_offer(struct handshake *handshake, struct shm_peer *peer, int file)
{
    struct shm_greeting greeting = {.peer = peer->name, .window = peer->arena.window};

    handshake->offered = shm_channel_offer(peer, handshake->request, &greeting.offer);
    if (!handshake->offered && file >= 0) {
        shm_peer_retire(peer);
        refuse(handshake, blame(handshake, DETAIL_NO_CHANNEL));
    } else if (!handshake->offered) {
        handshake->last_error = blame(handshake, DETAIL_NO_CHANNEL);
    } else if (!greet(handshake, greeting, file)) {
        blame_sending(handshake);
        drop_partner(handshake);
    }
}

static void offer_new_peer(struct handshake *handshake)
{
    const int file = shm_arena_create(own_window());
    struct shm_peer *peer;

    if (file < 0 || shm_peer_create(&peer, file, own_window(), SHM_CALLER,
                                    &handshake->partner.process, handshake->self.cookie))
        refuse(handshake, blame_call(handshake, DETAIL_NO_PAGES));
    else
        send_offer(handshake, peer, file);
    own_fd_close(file);
}

static bool must_offer(const struct handshake *handshake)
{
    return !has_ended(handshake) && !handshake->request->listens && handshake->partner.fd >= 0 &&
           !handshake->offered;
}

/* If the peer is not ready, or has no room yet, must_offer() still holds. */
static void offer(struct handshake *handshake)
{
    struct shm_peer *const peer =
        handshake->shuns_known_peers ? NULL : shm_peer_for_caller(&handshake->partner.process);

    if (!peer)
        offer_new_peer(handshake);
    else if (peer->doorbell >= 0)
        send_offer(handshake, peer, -1);
}

static void accept_offer(struct handshake *handshake, struct shm_peer *peer,
                         const struct shm_greeting *greeting)
{
    const uint32_t window = (uint32_t)min_size(peer->arena.window, own_window());
    struct shm_channel *const shm = shm_channel_accept(peer, handshake->request, &greeting->offer);

    if (shm && greet(handshake, (struct shm_greeting){.peer = peer->name, .window = window}, -1)) {
        complete(handshake, shm, window);
        return;
    }
    if (shm)
        discard(shm);
    else if (peer->doorbell < 0)
        shm_peer_retire(peer);
    drop_partner(handshake);
}

/* A new peer's `file` is -1 in a process that has no descriptor left. */
static void hear_offer(struct handshake *handshake, const struct shm_greeting *greeting, int file)
{
    const struct ucred *const other = &handshake->partner.process;
    struct shm_peer *peer = file >= 0 ? NULL : shm_peer_for_listener(other, greeting->peer);
    enum reason reason = REASON_NONE;

    if (file >= 0)
        reason =
            shm_peer_create(&peer, file, greeting->window, SHM_LISTENER, other, greeting->peer);
    else if (!peer && handshake->shuns_known_peers)
        reason = REASON_RESOURCES;
    if (reason == REASON_RESOURCES)
        blame(handshake, file >= 0 ? DETAIL_NO_PAGES : DETAIL_DESCRIPTOR_LIMIT);
    if (reason)
        refuse(handshake, reason);
    else if (peer)
        accept_offer(handshake, peer, greeting);
    else if (!greet(handshake, (struct shm_greeting){.window = own_window()}, -1))
        drop_partner(handshake);
    else
        handshake->shuns_known_peers = true;
}

static void hear_answer(struct handshake *handshake, const struct shm_greeting *greeting, int file)
{
    struct shm_channel *const shm = handshake->offered;

    if (!shm || file >= 0 || (greeting->peer != 0 && greeting->window > shm->peer->arena.window)) {
        handshake->failure = REASON_PROTOCOL;
    } else if (greeting->peer != 0) {
        complete(handshake, shm, greeting->window);
    } else if (handshake->shuns_known_peers) {
        handshake->failure = blame(handshake, detail_far(DETAIL_DESCRIPTOR_LIMIT));
    } else {
        /* The listener has just let go of the peer, or is another program with the same pid. */
        shm_peer_retire(shm->peer);
        take_offer_back(handshake);
        handshake->shuns_known_peers = true;
    }
}

static void hear_partner(struct handshake *handshake)
{
    struct shm_greeting greeting;
    int file;
    const enum shm_hearing hearing = shm_greeting_receive(handshake->partner.fd, &greeting, &file);

    if (hearing == SHM_HEARD_NOTHING_YET)
        return;
    if (hearing == SHM_HEARD_REFUSAL && greeting.refusal == REASON_VERSION)
        refuse(handshake, REASON_VERSION);
    else if (hearing == SHM_HEARD_NONSENSE || greeting.cookie != handshake->partner.far.cookie)
        drop_partner(handshake);
    else if (hearing == SHM_HEARD_REFUSAL)
        handshake->failure = blame(handshake, detail_heard(greeting.refusal, greeting.detail));
    else if (handshake->request->refusal)
        refuse(handshake, handshake->request->refusal);
    else if (handshake->request->listens)
        hear_offer(handshake, &greeting, file);
    else
        hear_answer(handshake, &greeting, file);
    own_fd_close(file);
}

/* The newest partner replaces an earlier one, so a silent one blocks nothing. */
static void begin_with(struct handshake *handshake, struct shm_partner partner)
{
    drop_partner(handshake);
    handshake->partner = partner;
    if (!shm_partner_show_token(&handshake->partner, &handshake->self)) {
        blame_sending(handshake);
        drop_partner(handshake);
    } else if (handshake->request->listens) {
        hear_partner(handshake);
    } else if (handshake->request->refusal) {
        refuse(handshake, handshake->request->refusal);
    }
}

static void yield_to_twin(struct handshake *handshake)
{
    handshake->failure = blame(handshake, DETAIL_CONTESTED);
}

static void hear_candidate(struct handshake *handshake)
{
    const enum reason reason = shm_partner_take_token(&handshake->candidate, &handshake->self);
    const struct shm_partner candidate = handshake->candidate;

    if (candidate.proven) {
        handshake->candidate.fd = -1;
        begin_with(handshake, candidate);
    } else if (reason == REASON_UNPROVEN && handshake->self.visit) {
        yield_to_twin(handshake);
    } else if (reason || clock_now() >= handshake->token_deadline) {
        if (reason != REASON_NO_PEER)
            handshake->last_error = reason ? reason : REASON_UNPROVEN;
        hang_up_on(&handshake->candidate);
    }
}

static void await_token(struct handshake *handshake, struct shm_partner candidate)
{
    hang_up_on(&handshake->candidate);
    handshake->candidate = candidate;
    handshake->token_deadline = clock_now() + TOKEN_PATIENCE;
    if (shm_partner_show_token(&handshake->candidate, &handshake->self)) {
        hear_candidate(handshake);
    } else {
        blame_sending(handshake);
        hang_up_on(&handshake->candidate);
    }
}

/* Takes over `fd`. */
static void admit(struct handshake *handshake, int fd)
{
    struct shm_partner partner;
    const enum reason reason = shm_partner_identify(&partner, fd, &handshake->self);

    shm_doorbell_prepare(fd);
    if (reason) {
        handshake->last_error = reason;
        shm_doorbell_close(fd);
    } else if (!service_watch(&handshake->task, fd, EPOLLIN)) {
        handshake->failure = blame(handshake, DETAIL_NO_WATCH);
        shm_doorbell_close(fd);
    } else if (partner.proven) {
        begin_with(handshake, partner);
    } else {
        await_token(handshake, partner);
    }
}

static void take_callers(struct handshake *handshake)
{
    for (int i = 0; i < BACKLOG && !has_ended(handshake); i++) {
        const int fd =
            own_fd_adopt(sys_accept4(handshake->door, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

        if (fd < 0) {
            if (errno != EAGAIN && errno != ECONNABORTED)
                handshake->failure = blame_call(handshake, DETAIL_NO_UNIX_SOCKET);
            return;
        }
        admit(handshake, fd);
    }
}

static void watch_door(struct handshake *handshake)
{
    handshake->listening = true;
    if (service_watch(&handshake->task, handshake->door, EPOLLIN))
        shm_peers_announce_door(endpoint_port(&handshake->request->peer),
                                client_port(handshake->request));
    else
        handshake->failure = REASON_RESOURCES;
}

static void try_to_listen(struct handshake *handshake)
{
    struct sockaddr_un address;
    const socklen_t length =
        shm_handshake_address(&address, &handshake->request->local, &handshake->request->peer);

    if (sys_bind(handshake->door, (const struct sockaddr *)&address, length) != 0) {
        handshake->last_error =
            blame_call(handshake, errno == EADDRINUSE ? DETAIL_NAME_TAKEN : DETAIL_NO_UNIX_SOCKET);
        return;
    }
    /* Whoever had the name, such as a child with a copy of the last door, has let go of it. */
    handshake->last_error = REASON_NO_PEER;
    if (sys_listen(handshake->door, BACKLOG) == 0)
        watch_door(handshake);
    else
        handshake->failure = REASON_RESOURCES;
}

static void try_to_call(struct handshake *handshake)
{
    struct sockaddr_un address;
    const socklen_t length =
        shm_handshake_address(&address, &handshake->request->peer, &handshake->request->local);
    const int fd = unconnected;

    if (sys_connect(fd, (const struct sockaddr *)&address, length) != 0)
        return;
    unconnected = -1;
    admit(handshake, fd);
}

static void try_in_folder(struct handshake *handshake, uint64_t other)
{
    const union endpoint *const client = shm_client_of(handshake->request);
    const int fd = unconnected;

    if (!handshake->request->listens) {
        if (!shm_door_call(fd, client, other, &handshake->door_id))
            return;
        unconnected = -1;
        admit(handshake, fd);
    } else if (shm_door_open(handshake->door, BACKLOG, client, handshake->self.cookie,
                             &handshake->door_id)) {
        watch_door(handshake);
    } else {
        handshake->failure = blame_call(handshake, DETAIL_NO_DOOR);
    }
}

/* A connection to another host never gets further than this, and so makes no file. */
static bool finds_notice(struct handshake *handshake, uint64_t *other)
{
    const enum shm_company company = shm_notice_look(handshake->self.visit->notice, other);

    if (company == SHM_CONTESTED)
        yield_to_twin(handshake);
    return company == SHM_PAIRED;
}

static bool must_try(const struct handshake *handshake)
{
    return !has_ended(handshake) && !handshake->listening && handshake->partner.fd < 0 &&
           handshake->candidate.fd < 0;
}

static void lengthen_pause(struct handshake *handshake)
{
    handshake->pause = clock_earlier(2 * handshake->pause, LONGEST_PAUSE);
}

static void try_again(struct handshake *handshake, uint64_t now)
{
    uint64_t other = 0;
    const bool is_expected = handshake->self.visit && finds_notice(handshake, &other);
    const bool is_last =
        handshake->request->is_brief && !handshake->request->listens && !is_expected;
    const uint64_t least = clock_earlier(callers * PAUSE_PER_CALLER, LONGEST_PAUSE);

    handshake->next_try = is_last ? NEVER : now + clock_later(handshake->pause, least);
    lengthen_pause(handshake);
    if (handshake->self.visit && !is_expected)
        return;

    int *const fd = handshake->request->listens ? &handshake->door : &unconnected;

    if (*fd < 0)
        *fd = own_fd_adopt(sys_socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (*fd < 0)
        handshake->failure = blame_call(handshake, DETAIL_NO_UNIX_SOCKET);
    else if (is_expected)
        try_in_folder(handshake, other);
    else if (handshake->request->listens)
        try_to_listen(handshake);
    else
        try_to_call(handshake);
}

static void conclude(struct handshake *handshake)
{
    struct handshake_request *const request = handshake->request;
    struct channel *const channel = handshake->channel;
    const enum reason last_error =
        handshake->candidate.fd >= 0 ? REASON_UNPROVEN : handshake->last_error;
    const enum reason reason = has_ended(handshake) ? handshake->failure : last_error;

    if (reason == REASON_UNPROVEN && detail_reason(request->detail) != reason)
        request->detail = DETAIL_STRANGER;
    dissolve(handshake);
    request->finish(request, channel, reason);
}

static uint64_t next_due(const struct handshake *handshake, uint64_t now)
{
    if (must_offer(handshake))
        return now + handshake->pause;
    if (handshake->candidate.fd >= 0)
        return handshake->token_deadline;
    return must_try(handshake) ? handshake->next_try : NEVER;
}

static void run_handshake(struct task *task)
{
    struct handshake *const handshake = CONTAINER_OF(task, struct handshake, task);
    const uint64_t deadline = handshake->request->deadline;
    const uint64_t now = clock_now();

    if (handshake->partner.fd >= 0)
        hear_partner(handshake);
    if (handshake->candidate.fd >= 0 && !has_ended(handshake))
        hear_candidate(handshake);
    if (handshake->listening)
        take_callers(handshake);
    if (must_try(handshake) && now >= handshake->next_try && now < deadline)
        try_again(handshake, now);
    if (must_offer(handshake))
        offer(handshake);
    if (must_offer(handshake))
        lengthen_pause(handshake);
    if (has_ended(handshake) || now >= deadline ||
        (must_try(handshake) && handshake->next_try == NEVER))
        conclude(handshake);
    else
        service_wake_at(task, clock_earlier(next_due(handshake, now), deadline));
}

void shm_on_missed_door(void (*notice)(uint16_t port))
{
    missed_door_notice = notice;
}

static void call_at_once(uint16_t port)
{
    bool is_missed = true;

    LIST_EACH (node, &handshakes[port % BUCKETS]) {
        struct handshake *const handshake = CONTAINER_OF(node, struct handshake, node);

        if (!handshake->request->listens && client_port(handshake->request) == port) {
            handshake->next_try = 0;
            service_wake(&handshake->task);
            is_missed = false;
        }
    }
    if (is_missed && missed_door_notice)
        missed_door_notice(port);
}

static bool enrol(struct handshake_request *request, const struct shm_self *self)
{
    struct handshake *const handshake = pool_take(&pool);

    if (!handshake)
        return false;
    *handshake = (struct handshake){.request = request,
                                    .self = *self,
                                    .pause = FIRST_PAUSE,
                                    .door = -1,
                                    .partner.fd = -1,
                                    .candidate.fd = -1,
                                    .last_error = REASON_NO_PEER};
    if (!service_enrol(&handshake->task, run_handshake)) {
        pool_give(&pool, handshake);
        return false;
    }
    request->state = handshake;
    list_append(bucket_of(request), &handshake->node);
    callers += !request->listens;
    shm_peers_on_door(call_at_once);
    service_wake(&handshake->task);
    return true;
}

static enum reason start_handshake(struct handshake_request *request)
{
    struct shm_self self;
    const enum reason reason = shm_partner_find_self(&self, request);

    if (reason)
        request->detail = reason == REASON_UNPROVEN ? DETAIL_NO_TOKEN
                                                    : detail_of_error(errno, DETAIL_NO_SOCK_DIAG);
    if (reason || enrol(request, &self))
        return reason;
    own_fd_close(self.token);
    return REASON_RESOURCES;
}

static enum reason start_visit(struct handshake_request *request)
{
    struct shm_visit *const visit = CONTAINER_OF(request, struct shm_visit, request);
    const struct shm_self self = {request, visit, .cookie = visit->notice->place, .token = -1};

    return enrol(request, &self) ? REASON_NONE : REASON_RESOURCES;
}

static void cancel_handshake(struct handshake_request *request)
{
    if (request->state)
        dissolve(request->state);
}

static void forget(struct list *bucket)
{
    LIST_EACH (node, bucket) {
        struct handshake *const handshake = CONTAINER_OF(node, struct handshake, node);
        const int fds[] = {handshake->door, handshake->partner.fd, handshake->candidate.fd,
                           handshake->self.token};

        for (size_t i = 0; i < COUNT_OF(fds); i++)
            own_fd_close(fds[i]);
        list_remove(bucket, node);
        pool_give(&pool, handshake);
    }
}

static void after_fork(void)
{
    for (size_t i = 0; i < BUCKETS; i++)
        forget(&handshakes[i]);
    own_fd_close(unconnected);
    unconnected = -1;
    callers = 0;
    shm_peers_after_fork();
    shm_notices_after_fork();
    shm_visits_after_fork();
    shm_owner_rest();
}

static void rest(void)
{
    shm_peers_rest();
    shm_notices_rest();
    shm_owner_rest();
}

const struct handshake_ops shm_handshake = {
    .start = start_handshake,
    .cancel = cancel_handshake,
    .rest = rest,
    .after_fork = after_fork,
};

const struct handshake_ops shm_visit_handshake = {.start = start_visit, .cancel = cancel_handshake};
