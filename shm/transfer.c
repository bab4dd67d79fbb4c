/*
 * Each end keeps its own offsets in private memory and only publishes them. What it reads of the
 * peer's is loaded once and checked against those before it is used.
 *
 * No wake-up is lost because both sides store and then load in sequentially consistent order: the
 * sleeper `armed` and then an offset, the waker that offset and then `armed`.
 */
#include "shm/transfer.h"

#include "shm/doorbell.h"
#include "shm/recent.h"

/* A large copy is published in steps, so that the other end works on it meanwhile. */
#define COPY_STEP ((size_t)32 * 1024)

/* Requests and replies that fit stay within this much of a ring, and touch no other page. */
#define WARM_SIZE 4096

/* What is not inlined leaves the common case a function without a stack frame. */
#define OUT_OF_LINE __attribute__((noinline))

static size_t room(const struct shm_link *shm)
{
    return shm->window - (size_t)(shm->link.sent - shm->link.released);
}

static bool has_fair_room(const struct shm_link *shm)
{
    return shm->link.sent - shm->link.released <= shm->writable_backlog;
}

static void update_writable(struct shm_link *shm)
{
    shm->link.writable = !shm->sending_ended && has_fair_room(shm);
}

void shm_end_sending(struct shm_link *shm)
{
    shm->sending_ended = true;
    shm->link.writable = false;
}

void shm_set_failure(struct shm_link *shm, enum reason reason)
{
    if (!shm->link.failure)
        shm->link.failure = reason;
    shm_end_sending(shm);
}

void shm_tell_gone(struct shm_link *shm)
{
    if (shm->news_told & SHM_NEWS_GONE)
        return;
    shm->news_told |= SHM_NEWS_GONE;
    atomic_store(&shm->mine->news, shm->news_told);
    shm_doorbell_hang_up(shm->link.fd);
}

static OUT_OF_LINE void found_corrupt(struct shm_link *shm)
{
    shm->corrupt = true;
    shm_set_failure(shm, REASON_PROTOCOL);
    shm_tell_gone(shm);
}

static OUT_OF_LINE void take_in_consumed(struct shm_link *shm)
{
    const uint64_t consumed = atomic_load(&shm->theirs->consumed);

    if (UNLIKELY(consumed < shm->link.released || consumed > shm->link.sent || shm->corrupt)) {
        found_corrupt(shm);
        return;
    }
    shm->link.released = consumed;
    update_writable(shm);
}

static inline void take_in_payload(struct shm_link *shm)
{
    struct link *const link = &shm->link;
    struct shm_head *const head = &shm->theirs->head;
    const uint32_t fresh = (uint32_t)atomic_load(&head->mark) - (uint32_t)link->arrived;

    if (fresh == 0)
        return;

    const uint64_t acknowledged = atomic_load_explicit(&head->acknowledged, memory_order_acquire);

    if (UNLIKELY(link->arrived + fresh - link->consumed > shm->window ||
                 acknowledged > link->sent || shm->corrupt)) {
        found_corrupt(shm);
        return;
    }
    link->arrived += fresh;
    shm->in.origin = atomic_load_explicit(&head->origin, memory_order_relaxed);
    if (acknowledged > link->released) {
        link->released = acknowledged;
        if (UNLIKELY(!link->writable))
            update_writable(shm);
    }
}

/* `news` is loaded first, so the offsets cover all that came before it. */
OUT_OF_LINE void shm_take_in_everything(struct shm_link *shm)
{
    const uint32_t news = atomic_load(&shm->theirs->news);
    const uint32_t waiting = (news - shm->news_taken) / SHM_NEWS_NOTE;

    if (waiting > LINK_NOTES_MAX || shm->corrupt) {
        found_corrupt(shm);
        return;
    }
    take_in_payload(shm);
    take_in_consumed(shm);
    if (shm->corrupt)
        return;
    shm->news_seen = news;
    shm->link.has_notes = waiting > 0;
    if (news & SHM_NEWS_GONE)
        shm_set_failure(shm, REASON_LINK_FAILED);
}

static OUT_OF_LINE void take_in_room(struct shm_link *shm, unsigned wants)
{
    take_in_consumed(shm);
    if (wants & LINK_IN)
        take_in_payload(shm);
}

void shm_progress(struct link *link, unsigned wants)
{
    struct shm_link *const shm = shm_of(link);

    if (UNLIKELY(atomic_load(&shm->theirs->news) != shm->news_seen))
        shm_take_in_everything(shm);
    else if (UNLIKELY((wants & LINK_DELIVERY) || (!link->writable && (wants & LINK_OUT))))
        take_in_room(shm, wants);
    else if (wants & LINK_IN)
        take_in_payload(shm);
}

static void wake_peer(struct shm_link *shm)
{
    if (atomic_exchange(&shm->theirs->armed, 0))
        shm_doorbell_ring(shm->link.fd);
}

static inline void restart_if_empty(struct shm_link *shm, size_t coming)
{
    if (shm_ring_position(&shm->out, shm->link.sent) + coming > WARM_SIZE &&
        shm->link.released == shm->link.sent)
        shm->out.origin = (uint32_t)shm->link.sent;
}

/* `recent` of the `length` new bytes are in the head too. */
static inline void publish(struct shm_link *shm, size_t length, size_t recent)
{
    struct shm_head *const head = &shm->mine->head;
    const uint64_t sent = shm->link.sent += length;

    atomic_store_explicit(&head->origin, shm->out.origin, memory_order_relaxed);
    atomic_store_explicit(&head->acknowledged, shm->link.consumed, memory_order_release);
    atomic_store(&head->mark, shm_mark(sent, recent));
}

/* Returns `accepted`. */
static OUT_OF_LINE size_t finish_send(struct shm_link *shm, const struct cursor *from,
                                      size_t accepted)
{
    /* `released` is only as new as it had to be, and must not make the window look full. */
    if (shm->link.writable && !has_fair_room(shm) && from->left == 0)
        take_in_consumed(shm);
    update_writable(shm);
    if (accepted > 0 && (atomic_load(&shm->theirs->armed) & LINK_IN))
        wake_peer(shm);
    return accepted;
}

/* Copies at most `length` bytes, and returns how many. */
static size_t put_step(struct shm_link *shm, struct cursor *from, size_t length)
{
    const size_t run = shm_ring_run(&shm->out, shm->link.sent, min_size(length, from->piece));

    if (run < SHM_BULK_MIN) {
        shm_ring_put(&shm->out, shm->link.sent, from, length);
        return length;
    }
    shm_bulk_copy(&shm->bulk, shm_ring_at(&shm->out, shm->link.sent), from->at, run);
    cursor_skip(from, run);
    return run;
}

static OUT_OF_LINE size_t send_in_steps(struct shm_link *shm, struct cursor *from)
{
    const size_t offered = from->left;

    while (from->left > 0) {
        const size_t wanted = min_size(from->left, COPY_STEP);

        if (room(shm) < wanted)
            take_in_consumed(shm);

        const size_t step = min_size(wanted, room(shm));

        if (step == 0 || shm->sending_ended)
            break;
        publish(shm, put_step(shm, from, step), 0);
    }
    return finish_send(shm, from, offered - from->left);
}

size_t shm_send(struct link *link, struct cursor *from)
{
    struct shm_link *const shm = shm_of(link);
    const size_t length = from->left;
    const char *const bytes = from->at;

    restart_if_empty(shm, length);
    if (length == 0 || length > SHM_RECENT_SIZE || from->piece != length || !link->writable ||
        shm_ring_run(&shm->out, link->sent, length) < length)
        return send_in_steps(shm, from);

    /* The ring gets the bytes too: for reclaim(), and for a reader that is a send behind. */
    shm_copy_small(shm_ring_at(&shm->out, link->sent), bytes, length);
    shm_recent_put(&shm->mine->head, link->sent, bytes, length);
    publish(shm, length, length);
    cursor_advance_in_piece(from, length);
    if (UNLIKELY(!has_fair_room(shm) || (atomic_load(&shm->theirs->armed) & LINK_IN)))
        return finish_send(shm, from, length);
    return length;
}

static inline void consume(struct shm_link *shm, size_t length)
{
    const uint64_t consumed = shm->link.consumed += length;

    atomic_store(&shm->mine->consumed, consumed);
}

/* Returns `taken`. A writer is woken for a fair share of the window, not for every byte. */
static OUT_OF_LINE size_t wake_writer_if_room(struct shm_link *shm, size_t taken)
{
    const uint32_t sent = (uint32_t)atomic_load(&shm->theirs->head.mark);

    if (sent - (uint32_t)shm->link.consumed <= shm->writable_backlog)
        wake_peer(shm);
    return taken;
}

static inline size_t finish_receive(struct shm_link *shm, size_t taken)
{
    return UNLIKELY(atomic_load(&shm->theirs->armed) & LINK_OUT) ? wake_writer_if_room(shm, taken)
                                                                 : taken;
}

static OUT_OF_LINE size_t receive_in_steps(struct shm_link *shm, struct cursor *to,
                                           enum link_take take)
{
    const size_t length = min_size(to->left, (size_t)(shm->link.arrived - shm->link.consumed));

    if (UNLIKELY(take == LINK_PEEK && length > 0))
        shm_ring_get(&shm->in, shm->link.consumed, to, length);
    if (UNLIKELY(take == LINK_PEEK || length == 0))
        return length;
    for (size_t left = length, step; left > 0; left -= step) {
        step = min_size(left, COPY_STEP);
        if (UNLIKELY(take == LINK_DISCARD))
            cursor_skip(to, step);
        else
            shm_ring_get(&shm->in, shm->link.consumed, to, step);
        consume(shm, step);
    }
    return finish_receive(shm, length);
}

size_t shm_receive(struct link *link, struct cursor *to, enum link_take take)
{
    struct shm_link *const shm = shm_of(link);
    const size_t unread = (size_t)(link->arrived - link->consumed);

    if (unread == 0 || unread > SHM_RECENT_SIZE || take != LINK_CONSUME || unread > to->piece ||
        to->piece != to->left || !shm_recent_get(&shm->theirs->head, link->arrived, to->at, unread))
        return receive_in_steps(shm, to, take);
    cursor_advance_in_piece(to, unread);
    consume(shm, unread);
    return finish_receive(shm, unread);
}
