#include "sdp/session.h"

#include "base/log.h"
#include "base/sys.h"
#include "config/config.h"
#include "link/service.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define STATIONERY_SIZE 12288
#define BUFFERS_PER_WINDOW 32

_Static_assert(sizeof(struct stationery) <= STATIONERY_SIZE, "the buffers follow it");
_Static_assert(INBOX_BUFFERS >= CREDITS_FIRST_MIN, "the peer would refuse the Hello");

static size_t clamp(size_t value, size_t least, size_t most)
{
    return value < least ? least : min_size(value, most);
}

static void log_failure(const struct session *session, enum reason reason)
{
    /* After a DisConn the end of the link is no news. */
    if (!session->peer_done || reason != REASON_LINK_FAILED)
        log_line("the RDMA link on %s has ended: %s", session->link.device, reason_text(reason));
}

void session_fail(struct session *session, enum reason reason)
{
    struct link *const link = &session->link;

    if (link->failure != REASON_NONE)
        return;
    pair_break(&session->pair);
    if (reason != REASON_PROTOCOL && session_take_in(session) == REASON_PROTOCOL)
        reason = REASON_PROTOCOL;
    /* Breaking a pair does not wait for a packet that is being copied; destroying it does. */
    if (link->lent || session->sink.loan)
        pair_destroy_queues(&session->pair);
    if (session->sink.loan)
        sink_close(&session->sink, false);
    link->failure = reason;
    link->delivered = session_is_delivered(session);
    link->advertised = 0;
    link->writable = false;
    link->holding = false;
    link->urgent = false;
    session->calm = false;
    session->quick_sends = 0;
    session_show_notes(session);
    log_failure(session, reason);
    if (link->task)
        service_wake(link->task);
}

static void fail(struct link *link, enum reason reason)
{
    session_fail(session_of(link), reason);
}

/*
 * With nobody waiting, only solicited messages matter, unless something is owed: what it waits for
 * may come in any completion.
 */
static void arm(struct link *link, unsigned wants)
{
    struct session *const session = session_of(link);

    if (link->failure != REASON_NONE)
        return;
    session_relieve_peer(session);

    const bool all = (wants & (LINK_IN | LINK_OUT | LINK_DELIVERY)) || session->owed ||
                     session->sink.loan || !session->greeted;

    pair_arm(&session->pair, all ? ARMED_ALL : ARMED_SOLICITED);
}

static bool drain(struct link *link)
{
    return pair_drain(&session_of(link)->pair);
}

static void destroy(struct link *link)
{
    session_destroy(session_of(link));
}

static const struct link_ops operations = {
    .progress = session_progress,
    .send = session_send,
    .receive = session_receive,
    .send_buffer = session_send_buffer,
    .receive_buffer = session_receive_buffer,
    .flush = session_flush,
    .post = session_post,
    .take_note = session_take_note,
    .arm = arm,
    .drain = drain,
    .reclaim = session_reclaim,
    .lend = session_lend,
    .recall = session_recall,
    .fetch = session_fetch,
    .decline = session_decline,
    .tend = session_tend,
    .fail = fail,
    .destroy = destroy,
};

static void mark_broken(struct session *session)
{
    atomic_store(&session->broken, true);
    if (session->link.task)
        service_wake(session->link.task);
}

static void pair_broke(struct card_user *user)
{
    mark_broken(CONTAINER_OF(user, struct session, pair.user));
}

static void pair_heard_early(struct card_user *user)
{
    cm_heard_early(&CONTAINER_OF(user, struct session, pair.user)->cm);
}

static void handle_event(struct cm_id *cm, const struct cm_event *event)
{
    if (event->type != CM_ESTABLISHED)
        mark_broken(CONTAINER_OF(cm, struct session, cm));
}

/* One mapping: stationery, receive buffers and outbox, which are pinned, then the inbox's ring. */
static enum reason allocate(struct session *session)
{
    const size_t window = clamp(settings.window, WINDOW_MIN, WINDOW_MAX);
    const size_t buffer_size = clamp(window / BUFFERS_PER_WINDOW / CACHE_LINE * CACHE_LINE,
                                     BUFFER_SIZE_MIN, BUFFER_SIZE_MAX);
    const size_t pinned = STATIONERY_SIZE + INBOX_BUFFERS * buffer_size + window;
    char *const memory =
        sys_mmap(NULL, pinned + window, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return REASON_RESOURCES;
    session->memory = memory;
    session->memory_size = pinned + window;
    sys_madvise(memory, session->memory_size, MADV_DONTFORK);
    session->stationery = (struct stationery *)(void *)memory;
    session->outbox = (struct outbox){.base = memory + pinned - window, .size = window};
    session->inbox.pair = &session->pair;
    session->inbox.buffers = memory + STATIONERY_SIZE;
    session->inbox.buffer_size = buffer_size;
    session->inbox.ring = memory + pinned;
    session->inbox.ring_size = window;
    session->probe_region = pair_register(&session->pair, &session->stationery->probe,
                                          sizeof session->stationery->probe, ACCESS_PROBE);
    return session->probe_region ? REASON_NONE : pair_pinning_reason();
}

static struct ibv_mr *register_buffers(struct session *session)
{
    return pair_register(&session->pair, session->memory,
                         (size_t)(session->inbox.ring - session->memory), ACCESS_PRIVATE);
}

static enum reason try_pinning(struct session *session)
{
    struct ibv_mr *const region = register_buffers(session);

    if (!region)
        return pair_pinning_reason();
    pair_deregister(region);
    sys_madvise(session->inbox.buffers, session->memory_size - STATIONERY_SIZE, MADV_DONTNEED);
    return REASON_NONE;
}

enum reason session_pin(struct session *session)
{
    session->region = register_buffers(session);
    if (!session->region)
        return pair_pinning_reason();
    session->outbox.key = session->region->lkey;
    pair_prepare_quiet_send(&session->pair, session->region->lkey);
    inbox_start(&session->inbox, session->region->lkey);
    return session->pair.faulty ? REASON_RESOURCES : REASON_NONE;
}

/* Many cards' queues count against the limit on locked memory, and fail without saying so. */
static enum reason explain_lack_of_queues(struct session *session)
{
    enum reason reason = allocate(session);

    if (reason == REASON_NONE)
        reason = try_pinning(session);
    return reason == REASON_NONE ? REASON_RESOURCES : reason;
}

struct session *session_create(const struct cm_id *cm, enum purpose purpose, uint32_t path_mtu,
                               enum reason *reason)
{
    struct session *const session = calloc(1, sizeof *session);

    if (!session) {
        *reason = REASON_RESOURCES;
        return NULL;
    }
    session->calls = purpose != PURPOSE_ANSWER;
    session->pair.user.broke = pair_broke;
    session->pair.user.heard_early = pair_heard_early;
    *reason = pair_open(&session->pair, cm, INBOX_BUFFERS);
    pair_fit_mtu(&session->pair, path_mtu);
    if (*reason == REASON_NONE && purpose == PURPOSE_REFUSE)
        return session;
    if (*reason == REASON_NONE)
        *reason = allocate(session);
    else if (*reason == REASON_RESOURCES && session->pair.pd)
        *reason = explain_lack_of_queues(session);
    if (*reason == REASON_NONE)
        *reason = session->calls ? try_pinning(session) : session_pin(session);
    if (*reason == REASON_NONE)
        return session;
    session_destroy(session);
    return NULL;
}

static size_t lend_threshold(void)
{
    /* A child forked during a loan would lack the program's buffer, and its neighbours. */
    if (settings.zcopy_threshold == 0 || library_hides_pins_from_children())
        return SIZE_MAX;
    /* An advert needs one byte to send with it and one to read. */
    return clamp(settings.zcopy_threshold, 2, SIZE_MAX);
}

void session_begin(struct session *session, struct cm_id *cm)
{
    struct link *const link = &session->link;

    cm_move(&session->cm, cm);
    session->cm.handle = handle_event;
    link->ops = &operations;
    link->fd = session->pair.channel->fd;
    link->carrier = CARRIER_RDMA;
    link->copy_path = PATH_BCOPY;
    link->lend_threshold = lend_threshold();
    link->receive_window = session->window;
    link->reclaim_limit = session->window + ZCOPY_ADVERT_MAX;
    link->delivered = true;
    snprintf(link->device, sizeof link->device, "%.*s", (int)sizeof link->device - 1,
             session->pair.card->context->device->name);
    if (session->calls) {
        session->owed = OWE_HELLO;
        session_keep_ticking(session);
        session_transmit(session);
    }
}

static void free_session(struct cm_id *cm)
{
    struct session *const session = CONTAINER_OF(cm, struct session, cm);

    pair_destroy_queues(&session->pair);
    cm_close(&session->cm);
    pair_deregister(session->probe_region);
    pair_deregister(session->region);
    pair_close(&session->pair);
    if (session->memory)
        sys_munmap(session->memory, session->memory_size);
    free(session);
}

void session_destroy(struct session *session)
{
    session->link.task = NULL;
    if (!cm_postpone(&session->cm, free_session))
        free_session(&session->cm);
}
