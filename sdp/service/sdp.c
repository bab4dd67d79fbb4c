#include "sdp/service/sdp.h"

#include "sdp/service/attempt.h"
#include "sdp/service/caller.h"
#include "sdp/service/greeting.h"
#include "sdp/service/hosts.h"
#include "sdp/service/listener.h"

static void take_note(struct link *link, const struct note *note)
{
    if (note->mid == MID_SEEK)
        caller_take_seek(link, &note->join);
    else
        listener_take_join(link, &note->join);
}

bool sdp_has_turn(const struct handshake_request *request)
{
    return caller_has_turn(request);
}

static enum reason begin(struct handshake_request *request)
{
    /* rdma_cm takes a loopback address for the wildcard, and would listen to the whole fabric. */
    if (endpoint_is_loopback(&request->local) || endpoint_is_loopback(&request->peer))
        return attempt_blame(request, DETAIL_LOOPBACK);
    links_on_note(take_note);
    return request->listens ? listener_start(request) : caller_start(request);
}

static enum reason start(struct handshake_request *request)
{
    return attempt_outcome(request, begin(request));
}

static void cancel(struct handshake_request *request)
{
    if (request->listens)
        listener_cancel(request);
    else
        caller_cancel(request);
}

static void rest(void)
{
    links_rest();
    greeting_renew();
    hosts_forget();
    cm_look_again();
}

static void after_fork(void)
{
    listener_after_fork();
    caller_after_fork();
    hosts_after_fork();
    greeting_renew();
    pair_after_fork();
    links_after_fork();
    cm_after_fork();
}

const struct handshake_ops sdp_handshake = {
    .start = start,
    .cancel = cancel,
    .rest = rest,
    .after_fork = after_fork,
};
