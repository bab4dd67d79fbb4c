#include "rdma/pair.h"
#include "sdp/rendezvous.h"
#include "sdp/sdp.h"

static enum reason begin(struct meeting_request *request)
{
    /* rdma_cm takes a loopback address for the wildcard, and would listen to the whole fabric. */
    if (endpoint_is_loopback(&request->local) || endpoint_is_loopback(&request->peer))
        return REASON_NO_DEVICE;
    return request->listens ? listener_start(request) : caller_start(request);
}

static enum reason start(struct meeting_request *request)
{
    return rendezvous_outcome(request, begin(request));
}

static void cancel(struct meeting_request *request)
{
    if (request->listens)
        listener_cancel(request);
    else
        caller_cancel(request);
}

/* Descriptors and tasks go with their last user, so only what was learnt is left to drop. */
static void rest(void)
{
    cm_look_again();
    silent_hosts_forget();
}

static void after_fork(void)
{
    listener_after_fork();
    pair_after_fork();
    cm_after_fork();
}

const struct meeting_ops sdp_meeting = {
    .start = start,
    .cancel = cancel,
    .rest = rest,
    .after_fork = after_fork,
};
