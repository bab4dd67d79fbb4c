/* The end that accepted the TCP connection calls the other until it listens. */
#include "link/service.h"
#include "sdp/greeting.h"
#include "sdp/rendezvous.h"

#include <stdlib.h>

/* A host that has let a call wait for this long, and has never answered one, is silent. */
#define SILENCE SECOND

enum stage {
    PAUSING,
    RESOLVING,
    RINGING,
};

struct caller {
    struct meeting_request *request;
    struct task task;
    struct cm_id cm;
    struct session *session; /* kept between tries for as long as its queue pair is unused */
    enum stage stage;
    bool answered;
    uint64_t began;
    uint64_t tried_at;
    uint64_t retry_at;
};

/* The id goes with it, since a handshake that is under way needs both. */
static void drop_session(struct caller *caller)
{
    if (!caller->session)
        return;
    cm_move(&caller->session->cm, &caller->cm);
    session_destroy(caller->session);
    caller->session = NULL;
}

static void close_caller(struct caller *caller)
{
    caller->request->state = NULL;
    drop_session(caller);
    cm_close(&caller->cm);
    service_retire(&caller->task);
    free(caller);
    cm_release();
}

static void finish(struct caller *caller, struct link *link, enum reason reason)
{
    struct meeting_request *const request = caller->request;

    close_caller(caller);
    request->finish(request, link, rendezvous_outcome(request, reason));
}

/* Ends the try that is under way, and with any reason but REASON_NO_PEER the meeting too. */
static void end_try(struct caller *caller, enum reason reason)
{
    caller->stage = PAUSING;
    if (reason != REASON_NO_PEER) {
        finish(caller, NULL, reason);
    } else {
        cm_close(&caller->cm);
        caller->retry_at = rendezvous_next_try(caller->began, clock_now());
        service_wake_at(&caller->task, clock_earlier(caller->retry_at, caller->request->deadline));
    }
}

static void fail_try(struct caller *caller, int error)
{
    caller->answered |= error == ECONNREFUSED;
    end_try(caller, error == ENOMEM ? REASON_RESOURCES : REASON_NO_PEER);
}

static void call(struct caller *caller)
{
    const struct meeting_request *const request = caller->request;
    enum reason reason = REASON_NONE;

    if (!caller->session)
        caller->session =
            session_create(&caller->cm, request->refusal ? PURPOSE_REFUSE : PURPOSE_CALL,
                           request->path_mtu, &reason);
    if (!caller->session) {
        end_try(caller, reason);
        return;
    }

    const struct pair *const pair = &caller->session->pair;
    const struct greeting greeting = greeting_of(caller->session, request);
    const struct cm_offer offer = {pair->qp->qp_num, pair->card->read_depth, &greeting,
                                   sizeof greeting};
    const int error = cm_connect(&caller->cm, &offer);

    caller->stage = RINGING;
    if (error != 0)
        fail_try(caller, error);
}

static enum reason join(struct caller *caller, const struct cm_event *event)
{
    struct session *const session = caller->session;
    struct greeting theirs;
    enum reason reason = greeting_read(event, &theirs);
    const size_t depth = min_size(session->pair.card->read_depth, event->read_depth);

    if (caller->request->refusal != REASON_NONE)
        return caller->request->refusal;
    if (reason != REASON_NONE)
        return reason;
    if (!greeting_matches(&theirs, caller->cm.id, caller->request))
        return REASON_NO_PEER;
    reason = session_pin(session);
    if (reason != REASON_NONE)
        return reason;
    greeting_apply(session, &theirs, event, caller->cm.id);
    if (event->type == CM_ACCEPTED &&
        (!pair_connect(&session->pair, &caller->cm, (uint8_t)(depth > 0 ? depth : 1)) ||
         cm_establish(&caller->cm) != 0))
        return REASON_NO_PEER;
    return REASON_NONE;
}

static void take_acceptance(struct caller *caller, const struct cm_event *event)
{
    struct session *const session = caller->session;
    const enum reason reason = join(caller, event);

    caller->answered = true;
    if (reason != REASON_NONE) {
        drop_session(caller);
        end_try(caller, reason);
        return;
    }
    caller->session = NULL;
    session_begin(session, &caller->cm);
    finish(caller, &session->link, REASON_NONE);
}

static void take_refusal(struct caller *caller, const struct cm_event *event)
{
    struct greeting theirs;
    const enum reason reason = greeting_read(event, &theirs);

    caller->answered |= event->type == CM_REFUSED;
    /* On iWARP a call that got this far has used up its queue pair. */
    if (caller->session && caller->session->pair.iwarp)
        drop_session(caller);
    end_try(caller, reason == REASON_NONE ? REASON_NO_PEER : reason);
}

static void handle_event(struct cm_id *cm, const struct cm_event *event)
{
    struct caller *const caller = CONTAINER_OF(cm, struct caller, cm);

    if (event->type == CM_ADDRESS_RESOLVED) {
        const int error = cm_resolve_route(cm);

        if (error != 0)
            fail_try(caller, error);
    } else if (event->type == CM_FAILED) {
        fail_try(caller, event->error);
    } else if (event->type == CM_ROUTE_RESOLVED) {
        call(caller);
    } else if (event->type == CM_ACCEPTED || event->type == CM_ESTABLISHED) {
        take_acceptance(caller, event);
    } else if (event->type == CM_NO_DEVICE) {
        end_try(caller, REASON_NO_DEVICE);
    } else {
        take_refusal(caller, event);
    }
}

static enum reason begin_try(struct caller *caller)
{
    union endpoint local = caller->request->local;

    local.v4.sin_port = 0; /* the port lies at the same place in both families */
    caller->stage = RESOLVING;
    caller->tried_at = clock_now();
    service_wake_at(&caller->task, caller->request->deadline);

    int error = cm_bind(&caller->cm, &local);

    if (error == 0)
        error = cm_resolve_address(&caller->cm, &caller->request->peer);
    return error == 0 ? REASON_NONE : rendezvous_bind_reason(error);
}

static void give_up(struct caller *caller, uint64_t now)
{
    if (!caller->answered && caller->stage == RINGING && now - caller->tried_at >= SILENCE)
        silent_hosts_add(&caller->request->peer, now);
    finish(caller, NULL, REASON_NO_PEER);
}

static void run(struct task *task)
{
    struct caller *const caller = CONTAINER_OF(task, struct caller, task);
    const uint64_t now = clock_now();

    if (now >= caller->request->deadline) {
        give_up(caller, now);
    } else if (caller->stage != PAUSING) {
        service_wake_at(task, caller->request->deadline);
    } else if (now < caller->retry_at) {
        service_wake_at(task, clock_earlier(caller->retry_at, caller->request->deadline));
    } else {
        const enum reason reason = begin_try(caller);

        if (reason != REASON_NONE)
            end_try(caller, reason);
    }
}

enum reason caller_start(struct meeting_request *request)
{
    enum reason reason =
        silent_hosts_include(&request->peer, clock_now()) ? REASON_NO_PEER : cm_hold();

    if (reason != REASON_NONE)
        return reason;

    struct caller *const caller = calloc(1, sizeof *caller);

    if (!caller || !service_enrol(&caller->task, run)) {
        free(caller);
        cm_release();
        return REASON_RESOURCES;
    }
    caller->request = request;
    caller->cm.handle = handle_event;
    caller->began = clock_now();
    request->state = caller;
    reason = begin_try(caller);
    if (reason != REASON_NONE)
        close_caller(caller);
    return reason;
}

void caller_cancel(struct meeting_request *request)
{
    close_caller(request->state);
}
