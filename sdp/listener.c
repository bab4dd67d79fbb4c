/* The end that made the TCP connection listens for RDMA on that connection's address and port. */
#include "link/service.h"
#include "sdp/greeting.h"
#include "sdp/rendezvous.h"

#include <stdlib.h>

/*
 * Several TCP connections can share a local port, but only one id can listen on it. That one
 * answers for all of this process's; when it goes, the next takes its place.
 */
struct listener {
    struct meeting_request *request;
    struct list_node node;
    struct task task;
    struct cm_id port;
    struct session *session;            /* accepted, and waiting for the handshake's last step */
    const struct listener *shares_with; /* whose attempt to listen needs this one's TCP port */
    uint64_t began;
    uint64_t retry_at;
    enum reason excuse; /* what to say at the deadline */
};

static struct list listeners;

static bool same_port(const struct listener *a, const struct listener *b)
{
    return endpoint_equal(&a->request->local, &b->request->local);
}

static void share_port(struct listener *listener, const struct listener *with)
{
    if (!listener->shares_with != !with)
        listener->request->share_port(listener->request, with != NULL);
    listener->shares_with = with;
}

static void begin_sharing(const struct listener *host)
{
    LIST_EACH (node, &listeners) {
        struct listener *const other = CONTAINER_OF(node, struct listener, node);

        if (same_port(other, host))
            share_port(other, host);
    }
}

static void end_sharing(const struct listener *host)
{
    LIST_EACH (node, &listeners) {
        struct listener *const other = CONTAINER_OF(node, struct listener, node);

        if (other->shares_with == host)
            share_port(other, NULL);
    }
}

static void close_listener(struct listener *listener)
{
    end_sharing(listener);
    share_port(listener, NULL);
    list_remove(&listeners, &listener->node);
    if (listener->session)
        session_destroy(listener->session);
    cm_close(&listener->port);
    LIST_EACH (node, &listeners) {
        struct listener *const other = CONTAINER_OF(node, struct listener, node);

        if (same_port(other, listener)) {
            other->retry_at = 0;
            service_wake(&other->task);
        }
    }
    service_retire(&listener->task);
    listener->request->state = NULL;
    free(listener);
    cm_release();
}

static void finish(struct listener *listener, struct link *link, enum reason reason)
{
    struct meeting_request *const request = listener->request;

    close_listener(listener);
    request->finish(request, link, rendezvous_outcome(request, reason));
}

static struct listener *owner_of(const struct session *session)
{
    LIST_EACH (node, &listeners) {
        struct listener *const listener = CONTAINER_OF(node, struct listener, node);

        if (listener->session == session)
            return listener;
    }
    return NULL;
}

/* A caller that gives up half way may call again. */
static void handle_handshake(struct cm_id *cm, const struct cm_event *event)
{
    struct session *const session = CONTAINER_OF(cm, struct session, cm);
    struct listener *const listener = owner_of(session);

    listener->session = NULL;
    if (event->type != CM_ESTABLISHED) {
        session_destroy(session);
        return;
    }
    session_begin(session, cm);
    finish(listener, &session->link, REASON_NONE);
}

static void refuse(struct rdma_cm_id *id, enum reason reason)
{
    const struct greeting refusal = greeting_refusal(reason);

    cm_refuse(id, &refusal, sizeof refusal);
}

static void accept_call(struct listener *listener, const struct cm_event *event,
                        const struct greeting *theirs)
{
    const struct cm_id call = {.id = event->request};
    enum reason reason;
    struct session *const session =
        session_create(&call, PURPOSE_ANSWER, listener->request->path_mtu, &reason);

    if (!session) {
        refuse(call.id, reason);
        if (reason != REASON_NO_PEER)
            finish(listener, NULL, reason);
        return;
    }

    const struct greeting ours = greeting_of(session, listener->request);
    const size_t depth = min_size(session->pair.card->read_depth, event->read_depth);
    const struct cm_offer offer = {session->pair.qp->qp_num, (uint8_t)(depth > 0 ? depth : 1),
                                   &ours, sizeof ours};

    greeting_apply(session, theirs, event, call.id);
    cm_adopt(&session->cm, call.id);
    session->cm.handle = handle_handshake;
    if (pair_connect(&session->pair, &session->cm, offer.read_depth) &&
        cm_accept(&session->cm, &offer) == 0)
        listener->session = session;
    else
        session_destroy(session);
}

static struct listener *find_callee(const struct greeting *greeting, const struct rdma_cm_id *id)
{
    LIST_EACH (node, &listeners) {
        struct listener *const listener = CONTAINER_OF(node, struct listener, node);

        if (!listener->session && greeting_matches(greeting, id, listener->request))
            return listener;
    }
    return NULL;
}

static void take_call(struct listener *host, const struct cm_event *event)
{
    struct greeting greeting;
    const enum reason reason = greeting_read(event, &greeting);
    const bool legible =
        reason == REASON_NONE || reason == REASON_ENCRYPTED || reason == REASON_SANDBOX;
    struct listener *const callee = legible ? find_callee(&greeting, event->request) : NULL;
    const enum reason refusal = callee && !reason ? callee->request->refusal : reason;
    union endpoint local;
    union endpoint peer;

    if (callee && refusal != REASON_NONE) {
        refuse(event->request, refusal);
        finish(callee, NULL, refusal);
        return;
    }
    if (callee) {
        accept_call(callee, event, &greeting);
        return;
    }
    /* Anyone can call, so a bad call does not end the meeting. */
    cm_addresses(event->request, &local, &peer);
    if (reason == REASON_VERSION && endpoint_same_address(&peer, &host->request->peer))
        host->excuse = REASON_VERSION;
    refuse(event->request, legible ? REASON_NO_PEER : reason);
}

/* A port that is in use may come free, so that is no reason to give up. */
static enum reason fail_to_listen(struct listener *listener, int error)
{
    cm_close(&listener->port);
    end_sharing(listener);
    listener->retry_at = rendezvous_next_try(listener->began, clock_now());
    return error == EADDRINUSE ? REASON_NONE : rendezvous_bind_reason(error);
}

static enum reason try_to_listen(struct listener *listener)
{
    int error = cm_bind(&listener->port, &listener->request->local);

    if (error == 0) {
        if (cm_is_iwarp(&listener->port))
            begin_sharing(listener);
        error = cm_listen(&listener->port);
    }
    return error == 0 ? REASON_NONE : fail_to_listen(listener, error);
}

static void handle_port(struct cm_id *cm, const struct cm_event *event)
{
    struct listener *const listener = CONTAINER_OF(cm, struct listener, port);
    enum reason reason = REASON_NONE;

    if (event->type == CM_REQUEST) {
        take_call(listener, event);
    } else if (event->type == CM_LISTENING) {
        end_sharing(listener);
    } else if (event->type == CM_FAILED) {
        reason = fail_to_listen(listener, event->error);
        service_wake(&listener->task);
    } else if (event->type == CM_NO_DEVICE) {
        reason = REASON_NO_DEVICE;
    }
    if (reason != REASON_NONE)
        finish(listener, NULL, reason);
}

static void schedule(struct listener *listener)
{
    service_wake_at(&listener->task, clock_earlier(listener->request->deadline,
                                                   listener->port.id ? NEVER : listener->retry_at));
}

static void run(struct task *task)
{
    struct listener *const listener = CONTAINER_OF(task, struct listener, task);
    const uint64_t now = clock_now();
    enum reason reason = REASON_NONE;

    if (now >= listener->request->deadline)
        reason = listener->excuse;
    else if (!listener->port.id && now >= listener->retry_at)
        reason = try_to_listen(listener);
    if (reason != REASON_NONE)
        finish(listener, NULL, reason);
    else
        schedule(listener);
}

enum reason listener_start(struct meeting_request *request)
{
    enum reason reason = cm_hold();

    if (reason != REASON_NONE)
        return reason;

    struct listener *const listener = calloc(1, sizeof *listener);

    if (!listener || !service_enrol(&listener->task, run)) {
        free(listener);
        cm_release();
        return REASON_RESOURCES;
    }
    listener->request = request;
    listener->port.handle = handle_port;
    listener->began = clock_now();
    listener->excuse = REASON_NO_PEER;
    request->state = listener;
    list_append(&listeners, &listener->node);
    reason = try_to_listen(listener);
    if (reason != REASON_NONE)
        close_listener(listener);
    else
        schedule(listener);
    return reason;
}

void listener_cancel(struct meeting_request *request)
{
    close_listener(request->state);
}

void listener_after_fork(void)
{
    listeners = (struct list){0};
}
