#include "peer/search.h"

#include "base/pool.h"
#include "shm/shm.h"

struct search {
    struct shm_visit visit;
    struct peer_request *request;
    void (*finish)(struct handshake_request *request, struct channel *channel, enum reason reason);
    const struct handshake_ops *remote; /* while its handshake goes on */
    bool is_visiting;
    bool has_found;
    enum detail failure; /* if it is more than silence */
};

static struct pool pool = POOL_OF(struct search);

static struct search *search_of(struct handshake_request *request)
{
    return CONTAINER_OF(request, struct peer_request, handshake)->search;
}

static void dissolve(struct search *search, bool keeps_notice)
{
    struct peer_request *const request = search->request;

    if (search->is_visiting)
        shm_visit_handshake.cancel(&search->visit.request);
    if (search->remote)
        search->remote->cancel(&request->handshake);
    if (!keeps_notice || !request->notice->has_company)
        shm_notice_withdraw(request->notice);
    request->handshake.finish = search->finish;
    request->search = NULL;
    pool_give(&pool, search);
}

static void cancel(struct handshake_request *request)
{
    dissolve(search_of(request), true);
}

const struct handshake_ops search_ops = {.cancel = cancel};

static void conclude_if_over(struct search *search, struct channel *channel)
{
    struct handshake_request *const request = &search->request->handshake;
    const enum reason reason = search->failure ? detail_reason(search->failure) : REASON_NO_PEER;

    if (!channel && (search->is_visiting || search->remote))
        return;
    request->detail = search->failure;
    dissolve(search, !channel || channel->peer->carrier == CARRIER_SHM);
    request->finish(request, channel, channel ? REASON_NONE : reason);
}

/* A container has no use for RDMA, so the lack of it is not what keeps the connection on TCP. */
static void note_failure(struct search *search, enum reason reason, enum detail detail)
{
    struct peer_request *const request = search->request;

    if (reason == REASON_NO_DEVICE || reason == REASON_NO_LIBRARY) {
        request->explain(request, detail_far(DETAIL_NOT_IN_FOLDER));
    } else if (reason != REASON_NONE && reason != REASON_NO_PEER) {
        search->failure = detail_within(reason, detail);
        request->explain(request, search->failure);
    }
}

static void finish_visit(struct handshake_request *request, struct channel *channel,
                         enum reason reason)
{
    struct search *const search = CONTAINER_OF(request, struct search, visit.request);

    search->is_visiting = false;
    note_failure(search, channel ? REASON_NONE : reason, request->detail);
    conclude_if_over(search, channel);
}

static void finish_remote(struct handshake_request *request, struct channel *channel,
                          enum reason reason)
{
    struct search *const search = search_of(request);

    search->remote = NULL;
    search->request->tries_rdma = channel || reason == REASON_NO_PEER;
    note_failure(search, channel ? REASON_NONE : reason, request->detail);
    conclude_if_over(search, channel);
}

static struct shm_tally take_tally(struct shm_visit *visit)
{
    struct peer_request *const request = CONTAINER_OF(visit, struct search, visit)->request;

    return request->take_tally(request);
}

bool search_begin(struct peer_request *request)
{
    struct handshake_request *const handshake = &request->handshake;
    const bool had_company = request->notice->has_company;
    struct search *const search = pool_take(&pool);
    uint64_t other;

    if (!search)
        return false;
    *search = (struct search){.visit = {*handshake, request->notice, take_tally},
                              .request = request,
                              .finish = handshake->finish};
    search->visit.request.finish = finish_visit;
    search->visit.request.is_brief = request->is_long_shot;
    search->is_visiting =
        shm_notice_post(request->notice, shm_client_of(handshake), handshake->listens) &&
        shm_visit_handshake.start(&search->visit.request) == REASON_NONE;
    if (!search->is_visiting) {
        dissolve(search, true);
        return false;
    }
    search->has_found = shm_notice_look(request->notice, &other) == SHM_PAIRED && !had_company;
    handshake->finish = finish_remote;
    request->search = search;
    return true;
}

bool search_has_found(const struct peer_request *request)
{
    return request->search->has_found;
}

void search_add(struct peer_request *request, const struct handshake_ops *carrier,
                enum reason reason)
{
    request->search->remote = reason == REASON_NONE ? carrier : NULL;
    note_failure(request->search, reason, request->handshake.detail);
}
