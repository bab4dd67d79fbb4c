/* A handshake's life: an approach, then an offer, until a channel is up or the time has passed. */
#include "base/clock.h"
#include "base/os/own_fd.h"
#include "base/pool.h"
#include "shm/handshake/approach.h"
#include "shm/handshake/offer.h"
#include "shm/handshake/owner.h"

#define BUCKETS 256

static struct list handshakes[BUCKETS]; /* by the client's port */

static void (*_Atomic missed_door_notice)(uint16_t port, bool is_early);

static struct pool pool = POOL_OF(struct handshake);

static struct list *bucket_of(const struct handshake_request *request)
{
    return &handshakes[client_port(request) % BUCKETS];
}

static void dissolve(struct handshake *handshake)
{
    shm_offer_drop_partner(handshake);
    shm_approach_end(handshake);
    service_retire(&handshake->task);
    list_remove(bucket_of(handshake->request), &handshake->node);
    handshake->request->state = NULL;
    pool_give(&pool, handshake);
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
    if (shm_offer_is_due(handshake))
        return now + handshake->pause;
    if (handshake->candidate.fd >= 0)
        return handshake->token_deadline;
    return shm_approach_is_due(handshake) ? handshake->next_try : NEVER;
}

static void run_handshake(struct task *task)
{
    struct handshake *const handshake = CONTAINER_OF(task, struct handshake, task);
    const uint64_t deadline = handshake->request->deadline;
    const uint64_t now = clock_now();

    if (handshake->partner.fd >= 0)
        shm_offer_hear(handshake);
    if (handshake->candidate.fd >= 0 && !has_ended(handshake))
        shm_approach_hear_candidate(handshake);
    if (handshake->listening)
        shm_approach_take_callers(handshake);
    if (shm_approach_is_due(handshake) && now >= handshake->next_try && now < deadline)
        shm_approach_try(handshake, now);
    if (shm_offer_is_due(handshake))
        shm_offer_make(handshake);
    if (shm_offer_is_due(handshake))
        shm_approach_lengthen_pause(handshake);
    if (has_ended(handshake) || now >= deadline ||
        (shm_approach_is_due(handshake) && handshake->next_try == NEVER))
        conclude(handshake);
    else
        service_wake_at(task, clock_earlier(next_due(handshake, now), deadline));
}

void shm_on_missed_door(void (*notice)(uint16_t port, bool is_early))
{
    missed_door_notice = notice;
}

static void call_at_once(uint16_t port, bool is_early)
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
        missed_door_notice(port, is_early);
}

static bool enrol(struct handshake_request *request, const struct shm_self *self)
{
    struct handshake *const handshake = pool_take(&pool);

    if (!handshake)
        return false;
    *handshake = (struct handshake){.request = request,
                                    .self = *self,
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
    shm_approach_begin(handshake);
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
    shm_approach_after_fork();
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
