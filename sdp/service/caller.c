#include "sdp/service/caller.h"

#include "sdp/service/attempt.h"
#include "sdp/service/greeting.h"
#include "sdp/service/hosts.h"
#include "sdp/service/join.h"

#include <stdlib.h>

#define BRIEF_PATIENCE SECOND

/* A crowd's Seeks take a while to come, but another process of that host must not wait for ever. */
#define MOST_GRACE (500 * MILLISECOND)

/* Once a host has shown that it has several processes. */
#define MOST_CALLS 8

#define LONG_LINE 32

/* It waits in its host's line, or calls, or waits for the answer to its Join. */
struct caller {
    struct handshake_request *request;
    struct list_node node;
    struct list_node place;
    struct task task;
    struct host *host;
    struct cm_id cm;
    struct link *link; /* kept between tries while its queue pair is unused, and nobody waits */
    struct sdp_channel *channel;
    bool is_calling;
    bool is_renewed;
    int path_class;
    __be64 referrer; /* the process that last refused it as the call of a known peer */
    uint64_t began;
    uint64_t deadline;
    uint64_t patience;
    uint64_t step_began;
    uint64_t ring_until;
};

static struct list callers;

static void wake_line(const struct host *host)
{
    if (host->line.first)
        service_wake(&CONTAINER_OF(host->line.first, struct caller, place)->task);
}

/* The id goes with it, since a handshake that is under way needs both. */
static void drop_link(struct caller *caller)
{
    if (!caller->link)
        return;
    cm_move(&caller->link->cm, &caller->cm);
    link_destroy(caller->link);
    caller->link = NULL;
}

static void hang_up(struct caller *caller)
{
    cm_close(&caller->cm);
    caller->host->calls -= caller->is_calling;
    caller->is_calling = false;
    list_remove(&caller->host->line, &caller->place);
    wake_line(caller->host);
}

static void close_caller(struct caller *caller)
{
    caller->request->state = NULL;
    if (caller->channel)
        join_give_up(caller->channel);
    if (caller->is_calling && caller->link)
        hosts_note_miss(caller->host, clock_now());
    drop_link(caller);
    hang_up(caller);
    hosts_give(caller->host);
    list_remove(&callers, &caller->node);
    service_retire(&caller->task);
    free(caller);
    cm_release();
}

static void finish(struct caller *caller, struct channel *channel, enum reason reason)
{
    struct handshake_request *const request = caller->request;

    close_caller(caller);
    request->finish(request, channel, attempt_outcome(request, reason));
}

static void line_up(struct caller *caller)
{
    if (caller->host->line.first)
        drop_link(caller);
    list_append(&caller->host->line, &caller->place);
    service_wake(&caller->task);
}

/*
 * A client listens for only part of a crowd, which its own order picks. So after a miss the next
 * call is for a far part of the line, and not for a neighbour.
 */
static void skip_ahead(struct host *host)
{
    if (host->line.length < LONG_LINE)
        return;
    for (size_t left = host->line.length * 3 / 8 + host->misses % 4; left > 0; left--) {
        struct list_node *const first = host->line.first;

        list_remove(&host->line, first);
        list_append(&host->line, first);
    }
}

/* Ends the try that is under way, and with any reason but REASON_NO_PEER the handshake too. */
static void end_try(struct caller *caller, enum reason reason)
{
    if (reason == REASON_NO_PEER) {
        hosts_note_miss(caller->host, clock_now());
        skip_ahead(caller->host);
    }
    hang_up(caller);
    if (reason != REASON_NO_PEER || caller->request->is_brief)
        finish(caller, NULL, reason);
    else
        line_up(caller);
}

static void fail_try(struct caller *caller, int error)
{
    end_try(caller,
            error == ENOMEM ? attempt_blame(caller->request, DETAIL_NO_MEMORY) : REASON_NO_PEER);
}

/* The listener would wait in vain and say that nobody answered, so the next try tells it. */
static void end_for_lack(struct caller *caller, enum reason reason)
{
    if (reason != REASON_MEMLOCK || caller->request->refusal != REASON_NONE) {
        end_try(caller, reason);
        return;
    }
    caller->request->refusal = reason;
    hang_up(caller);
    line_up(caller);
}

static void ask_to_join(struct caller *caller, struct link *link)
{
    enum reason reason;

    drop_link(caller);
    hang_up(caller);
    caller->channel = join_ask(link, caller->request, &caller->task, &reason);
    if (!caller->channel)
        end_for_lack(caller, attempt_blame_pinning(caller->request, reason));
    else
        service_wake(&caller->task);
}

/*
 * The time that goes into making a call is no sign that nobody listens. A server's many processes
 * on few cores would use theirs up together, before any had called.
 */
static void end_step(struct caller *caller)
{
    const uint64_t now = clock_now();

    caller->deadline = clock_postpone(caller->deadline, now - caller->step_began);
    caller->step_began = now;
}

/* Each step has its own time, since this process may have been slow to take the one before. */
static void await_step(struct caller *caller, int error)
{
    if (error != 0) {
        fail_try(caller, error);
        return;
    }
    end_step(caller);
    caller->ring_until = caller->step_began + caller->patience;
    service_wake_at(&caller->task, caller->ring_until);
}

static bool knows_referrer(const struct caller *caller)
{
    LIST_EACH (node, &links)
        if (link_reaches(link_at(node), caller->referrer, caller->request))
            return true;
    return false;
}

static void call(struct caller *caller)
{
    const struct handshake_request *const request = caller->request;
    enum detail detail = DETAIL_NONE;

    if (!caller->link)
        caller->link = link_create(&caller->cm, request->refusal ? PURPOSE_REFUSE : PURPOSE_CALL,
                                   request, &detail);
    if (!caller->link) {
        end_for_lack(caller, attempt_blame(caller->request, detail));
        return;
    }

    const struct pair *const pair = &caller->link->peer.pair;
    struct greeting greeting = greeting_of(caller->link, request);
    const struct cm_offer offer = {pair->qp->qp_num, pair->card->read_depth, &greeting,
                                   sizeof greeting};

    greeting.path_class = greeting_put_class(caller->path_class);
    /* Another call may be making a link to that very process. */
    if (caller->host->calls == 1 && !knows_referrer(caller))
        greeting.stranger = caller->referrer;
    await_step(caller, cm_connect(&caller->cm, &offer));
}

static enum reason connect_link(struct caller *caller, const struct cm_event *event)
{
    struct link *const link = caller->link;
    struct greeting theirs;
    enum reason reason = greeting_read(event, &theirs);

    if (caller->request->refusal != REASON_NONE)
        return caller->request->refusal;
    if (reason != REASON_NONE)
        return greeting_blame(caller->request, &theirs, reason);
    if (!greeting_matches(&theirs, caller->cm.id, caller->request))
        return REASON_NO_PEER;
    reason = link_pin(link);
    if (reason != REASON_NONE)
        return attempt_blame_pinning(caller->request, reason);
    greeting_apply(link, &theirs, event, caller->cm.id);
    if (event->type == CM_ACCEPTED &&
        (!pair_connect(&link->peer.pair, &caller->cm, greeting_read_depth(link, &theirs),
                       caller->path_class) ||
         cm_establish(&caller->cm) != 0))
        return REASON_NO_PEER;
    return REASON_NONE;
}

static void take_acceptance(struct caller *caller, const struct cm_event *event)
{
    struct link *const link = caller->link;
    const enum reason reason = connect_link(caller, event);

    if (reason != REASON_NONE) {
        drop_link(caller);
        end_for_lack(caller, reason);
        return;
    }
    caller->link = NULL;
    caller->deadline = attempt_renew(caller->deadline, &caller->is_renewed);
    caller->host->misses = 0;
    caller->host->answered_at = caller->host->joined_at = clock_now();
    link_begin(link, &caller->cm);
    ask_to_join(caller, link);
}

/* An end that sends nothing does not learn that a link has died, so the next call tells it. */
static void take_referral(struct caller *caller, __be64 process)
{
    const bool is_news = process != caller->referrer;

    caller->referrer = process;
    if (is_news && !knows_referrer(caller)) {
        hang_up(caller);
        list_prepend(&caller->host->line, &caller->place);
        service_wake(&caller->task);
    } else {
        caller->began = clock_now();
        end_try(caller, REASON_NO_PEER);
    }
}

/* A listener may ask for another class, or say that a Seek is on its way. */
static void take_refusal(struct caller *caller, const struct cm_event *event)
{
    struct greeting theirs;
    const enum reason reason =
        greeting_blame(caller->request, &theirs, greeting_read(event, &theirs));

    /* On iWARP a call that got this far has used up its queue pair. */
    if (caller->link && caller->link->peer.pair.iwarp)
        drop_link(caller);
    if (reason != REASON_NO_PEER || be32toh(theirs.magic) != GREETING_MAGIC) {
        end_try(caller, reason == REASON_NONE ? REASON_NO_PEER : reason);
        return;
    }
    caller->host->answered_at = clock_now();
    if (theirs.process || (theirs.own_class && caller->path_class == PAIR_NO_CLASS))
        caller->request->is_brief = false;
    if (caller->path_class == PAIR_NO_CLASS)
        caller->path_class = greeting_get_class(theirs.own_class);
    if (theirs.process)
        take_referral(caller, theirs.process);
    else
        end_try(caller, REASON_NO_PEER);
}

static void handle_event(struct cm_id *cm, const struct cm_event *event)
{
    struct caller *const caller = CONTAINER_OF(cm, struct caller, cm);

    if (event->type == CM_ADDRESS_RESOLVED) {
        await_step(caller, cm_resolve_route(cm));
    } else if (event->type == CM_FAILED) {
        fail_try(caller, event->error);
    } else if (event->type == CM_ROUTE_RESOLVED) {
        call(caller);
    } else if (event->type == CM_ACCEPTED || event->type == CM_ESTABLISHED) {
        take_acceptance(caller, event);
    } else if (event->type == CM_NO_DEVICE) {
        end_try(caller, attempt_blame(caller->request, DETAIL_NO_PATH));
    } else {
        if (event->type == CM_MOVED)
            drop_link(caller);
        take_refusal(caller, event);
    }
}

static void begin_try(struct caller *caller)
{
    union endpoint local = caller->request->local;

    local.v4.sin_port = 0; /* the port lies at the same place in both families */
    caller->step_began = clock_now();
    hang_up(caller);
    caller->is_calling = true;
    caller->host->calls++;

    int error = cm_bind(&caller->cm, &local);

    if (error == 0 && caller->path_class != PAIR_NO_CLASS)
        error = cm_set_class(&caller->cm, (uint8_t)caller->path_class);
    if (error == 0)
        error = cm_resolve_address(&caller->cm, &caller->request->peer);
    if (error != 0)
        end_try(caller, attempt_blame_bind(caller->request, error));
    else
        await_step(caller, 0);
}

static unsigned count_peers(const struct handshake_request *request)
{
    unsigned count = 0;

    LIST_EACH (node, &links)
        count += link_at(node)->is_up && link_serves(link_at(node), request);
    return count;
}

/* Where a peer is known, the other end is most likely that one, and will say so itself. */
static uint64_t time_of_turn(const struct caller *caller)
{
    const struct host *const host = caller->host;
    const unsigned peers = count_peers(caller->request);
    const uint64_t grace = clock_earlier(
        clock_later(caller->began, peers == 1 ? host->joined_at : 0) + 2 * ATTEMPT_GRACE,
        caller->began + MOST_GRACE);

    if (host->line.first != &caller->place ||
        (host->calls > 0 && host->calls >= min_size(peers, MOST_CALLS)))
        return NEVER;
    return clock_later(hosts_next_call(host, caller->request), peers > 0 ? grace : 0);
}

static void await_turn(struct caller *caller, uint64_t now)
{
    struct link *const link = join_find_hint(caller->request, true);
    const uint64_t turn = link ? now + MILLISECOND : time_of_turn(caller);

    if (link && link->joins < JOINS_MAX) {
        caller->host->joined_at = now;
        ask_to_join(caller, link);
    } else if (now >= turn) {
        begin_try(caller);
    } else {
        service_wake_at(&caller->task, turn);
    }
}

/*
 * A call that was heard after all has used up its queue pair, in the other host's eyes. That host
 * may only be busy with a crowd's calls, and would never catch up with callers that grew no slower.
 */
static void await_call(struct caller *caller, uint64_t now)
{
    if (now < caller->ring_until) {
        service_wake_at(&caller->task, caller->ring_until);
    } else if (!cm_can_abandon(&caller->cm)) {
        service_wake_at(&caller->task, now + ATTEMPT_PAUSE_MAX);
    } else {
        caller->patience *= 2;
        drop_link(caller);
        end_try(caller, REASON_NO_PEER);
    }
}

static void await_join(struct caller *caller)
{
    struct sdp_channel *const channel = caller->channel;
    enum detail detail;

    if (!join_is_answered(channel, &detail))
        return;

    const enum reason reason = attempt_blame(caller->request, detail);

    caller->channel = NULL;
    if (reason == REASON_NONE) {
        finish(caller, join_hand_over(channel, caller->request), REASON_NONE);
        return;
    }
    join_give_up(channel);
    if (reason == REASON_NO_PEER)
        line_up(caller);
    else
        finish(caller, NULL, reason);
}

static void run(struct task *task)
{
    struct caller *const caller = CONTAINER_OF(task, struct caller, task);
    const uint64_t now = clock_now();

    service_wake_at(task, caller->deadline);
    if (now >= caller->deadline)
        finish(caller, NULL, REASON_NO_PEER);
    else if (caller->channel)
        await_join(caller);
    else if (caller->is_calling)
        await_call(caller, now);
    else
        await_turn(caller, now);
}

/* A call that is under way is given up for it, unless that would leave too many behind. */
void caller_take_seek(struct link *link, const struct join *seek)
{
    join_keep_hint(link, seek);
    LIST_EACH (node, &callers) {
        struct caller *const caller = CONTAINER_OF(node, struct caller, node);

        if (!caller->channel && join_names(link, seek, caller->request)) {
            if (caller->is_calling && cm_can_abandon(&caller->cm)) {
                drop_link(caller);
                hang_up(caller);
                line_up(caller);
            }
            if (!caller->is_calling)
                await_turn(caller, clock_now());
            return;
        }
    }
}

bool caller_has_turn(const struct handshake_request *request)
{
    struct host *const host = hosts_take(&request->peer);

    if (!host)
        return false;

    const bool is_free = hosts_next_call(host, request) <= clock_now() &&
                         (host->misses == 0 ? host->line.length < MOST_CALLS
                                            : !host->line.first && host->calls == 0);

    hosts_give(host);
    return is_free || join_find_hint(request, false);
}

static void describe(struct caller *caller, struct handshake_request *request, uint64_t asked_at)
{
    caller->request = request;
    caller->cm.handle = handle_event;
    caller->path_class = request->traffic_class;
    caller->patience = ATTEMPT_PATIENCE;
    caller->began = clock_now();
    caller->step_began = asked_at;
    caller->deadline =
        clock_earlier(request->deadline, request->is_brief ? asked_at + BRIEF_PATIENCE : NEVER);
    end_step(caller);
    request->state = caller;
}

/* Where nobody has been answering, the newest connection is the likeliest to be different. */
enum reason caller_start(struct handshake_request *request)
{
    const uint64_t asked_at = clock_now();
    const enum reason reason = attempt_blame(request, cm_hold());

    if (reason != REASON_NONE)
        return reason;

    struct caller *const caller = calloc(1, sizeof *caller);
    struct host *const host = caller ? hosts_take(&request->peer) : NULL;

    if (!host) {
        free(caller);
        cm_release();
        return attempt_blame(request, DETAIL_NO_MEMORY);
    }
    describe(caller, request, asked_at);
    caller->host = host;
    list_append(&callers, &caller->node);
    (hosts_is_silent(host) ? list_prepend : list_append)(&host->line, &caller->place);
    service_enrol(&caller->task, run);
    service_wake(&caller->task);
    return REASON_NONE;
}

void caller_cancel(struct handshake_request *request)
{
    close_caller(request->state);
}

void caller_after_fork(void)
{
    callers = (struct list){0};
}
