#include "shm/handshake/approach.h"

#include "base/clock.h"
#include "base/os/own_fd.h"
#include "base/sys.h"
#include "shm/handshake/greeting.h"
#include "shm/handshake/offer.h"

/* Both ends become busy at nearly the same moment, so the first retry comes soon. */
#define FIRST_PAUSE (100 * MICROSECOND)
#define LONGEST_PAUSE (250 * MILLISECOND)
#define PAUSE_PER_CALLER (50 * MICROSECOND) /* a crowd is told when to call */
#define TOKEN_PATIENCE (250 * MILLISECOND)
#define BACKLOG 8

/* A socket that was refused can try again, so all callers share one until it gets through. */
static int unconnected = -1;
static size_t callers;

static void yield_to_twin(struct handshake *handshake)
{
    handshake->failure = blame(handshake, DETAIL_CONTESTED);
}

void shm_approach_hear_candidate(struct handshake *handshake)
{
    const enum reason reason = shm_partner_take_token(&handshake->candidate, &handshake->self);
    const struct shm_partner candidate = handshake->candidate;

    if (candidate.proven) {
        handshake->candidate.fd = -1;
        shm_offer_begin_with(handshake, candidate);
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
        shm_approach_hear_candidate(handshake);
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
        shm_offer_begin_with(handshake, partner);
    } else {
        await_token(handshake, partner);
    }
}

void shm_approach_take_callers(struct handshake *handshake)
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
                                client_port(handshake->request), handshake->request->is_early);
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

bool shm_approach_is_due(const struct handshake *handshake)
{
    return !has_ended(handshake) && !handshake->listening && handshake->partner.fd < 0 &&
           handshake->candidate.fd < 0;
}

void shm_approach_lengthen_pause(struct handshake *handshake)
{
    handshake->pause = clock_earlier(2 * handshake->pause, LONGEST_PAUSE);
}

void shm_approach_try(struct handshake *handshake, uint64_t now)
{
    uint64_t other = 0;
    const bool is_expected = handshake->self.visit && finds_notice(handshake, &other);
    const bool is_last =
        handshake->request->is_brief && !handshake->request->listens && !is_expected;
    const uint64_t least = clock_earlier(callers * PAUSE_PER_CALLER, LONGEST_PAUSE);

    handshake->next_try = is_last ? NEVER : now + clock_later(handshake->pause, least);
    shm_approach_lengthen_pause(handshake);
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

void shm_approach_begin(struct handshake *handshake)
{
    handshake->pause = FIRST_PAUSE;
    callers += !handshake->request->listens;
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

void shm_approach_end(struct handshake *handshake)
{
    hang_up_on(&handshake->candidate);
    own_fd_close(handshake->self.token);
    if (handshake->listening && handshake->self.visit)
        shm_door_remove(&handshake->request->local, handshake->self.cookie);
    if (handshake->listening)
        close_door(handshake->door);
    else
        own_fd_close(handshake->door);
    if (!handshake->request->listens && --callers == 0) {
        own_fd_close(unconnected);
        unconnected = -1;
    }
}

void shm_approach_after_fork(void)
{
    own_fd_close(unconnected);
    unconnected = -1;
    callers = 0;
}
