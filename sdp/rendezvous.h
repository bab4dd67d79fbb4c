/* The two halves of a meeting on RDMA, and what they share. All of it is the service thread's. */
#pragma once

#include "base/clock.h"
#include "link/meeting.h"

#include <errno.h>

/* listener.c: the end that made the TCP connection. */
enum reason listener_start(struct meeting_request *request);
void listener_cancel(struct meeting_request *request);
void listener_after_fork(void);

/* caller.c: the end that accepted it. */
enum reason caller_start(struct meeting_request *request);
void caller_cancel(struct meeting_request *request);

/* silent_hosts.c: hosts that did not even refuse a call, and are left alone for a while. */
void silent_hosts_add(const union endpoint *host, uint64_t now);
bool silent_hosts_include(const union endpoint *host, uint64_t now);
void silent_hosts_forget(void);

/* The wait grows with the time spent, so a late peer is met at most a quarter later. */
static inline uint64_t rendezvous_next_try(uint64_t began, uint64_t now)
{
    const uint64_t wait = (now - began) / 4;

    return now + (wait > MILLISECOND ? wait : MILLISECOND);
}

/* What a meeting that has made no link ends with. */
static inline enum reason rendezvous_outcome(const struct meeting_request *request,
                                             enum reason reason)
{
    /* That the route could not be checked is beside the point where there is no RDMA. */
    if (request->refusal == REASON_SANDBOX &&
        (reason == REASON_NO_DEVICE || reason == REASON_NO_LIBRARY))
        return reason;
    return reason != REASON_NONE && request->refusal != REASON_NONE ? request->refusal : reason;
}

/* Why an id could not be bound to the TCP connection's own address. */
static inline enum reason rendezvous_bind_reason(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOMEM ? REASON_RESOURCES
                                                                 : REASON_NO_DEVICE;
}
