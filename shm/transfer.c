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

static size_t free_room(const struct shm_link *shm)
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
static OUT_OF_LINE size_t finish_send(struct shm_link *shm, size_t accepted, bool was_all)
{
    /* `released` is only as new as it had to be, and must not make the window look full. */
    if (shm->link.writable && !has_fair_room(shm) && was_all)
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

        if (free_room(shm) < wanted)
            take_in_consumed(shm);

        const size_t step = min_size(wanted, free_room(shm));

        if (step == 0 || shm->sending_ended)
            break;
        publish(shm, put_step(shm, from, step), 0);
    }
    return finish_send(shm, offered - from->left, from->left == 0);
}

static HOT_INLINE bool fits_in_head(const struct shm_link *shm, size_t length)
{
    return length > 0 && length <= SHM_RECENT_SIZE && shm->link.writable &&
           shm_ring_run(&shm->out, shm->link.sent, length) == length;
}

/* Returns `length`. The ring gets the bytes too: for reclaim(), and for a reader that is behind. */
static HOT_INLINE size_t send_in_head(struct shm_link *shm, const char *bytes, size_t length)
{
    shm_copy_small(shm_ring_at(&shm->out, shm->link.sent), bytes, length);
    shm_recent_put(&shm->mine->head, shm->link.sent, bytes, length);
    publish(shm, length, length);
    if (UNLIKELY(!has_fair_room(shm) || (atomic_load(&shm->theirs->armed) & LINK_IN)))
        return finish_send(shm, length, true);
    return length;
}

size_t shm_send(struct link *link, struct cursor *from)
{
    struct shm_link *const shm = shm_of(link);
    const size_t length = from->left;
    const char *const bytes = from->at;

    restart_if_empty(shm, length);
    if (from->piece != length || !fits_in_head(shm, length))
        return send_in_steps(shm, from);
    cursor_advance_in_piece(from, length);
    return send_in_head(shm, bytes, length);
}

/* Whether there is no note or failure, either known or waiting to be taken in. */
static inline bool is_uneventful(const struct shm_link *shm)
{
    return atomic_load(&shm->theirs->news) == shm->news_seen && !shm->link.has_notes &&
           !shm->link.failure;
}

static OUT_OF_LINE size_t look_and_send(struct link *link, const char *bytes, size_t length)
{
    return link_send_buffer(link, bytes, length);
}

size_t shm_send_buffer(struct link *link, const char *bytes, size_t length)
{
    struct shm_link *const shm = shm_of(link);

    restart_if_empty(shm, length);
    if (!fits_in_head(shm, length) || UNLIKELY(!is_uneventful(shm)))
        return look_and_send(link, bytes, length);
    return send_in_head(shm, bytes, length);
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

/* Takes all that is unread, if it is one small send and fits. Returns how much that was. */
static HOT_INLINE size_t receive_from_head(struct shm_link *shm, char *to, size_t room)
{
    const size_t unread = (size_t)(shm->link.arrived - shm->link.consumed);

    if (unread == 0 || unread > min_size(SHM_RECENT_SIZE, room) ||
        !shm_recent_get(&shm->theirs->head, shm->link.arrived, to, unread))
        return 0;
    consume(shm, unread);
    return unread;
}

size_t shm_receive(struct link *link, struct cursor *to, enum link_take take)
{
    struct shm_link *const shm = shm_of(link);
    const bool is_plain = take == LINK_CONSUME && to->piece == to->left;
    const size_t taken = is_plain ? receive_from_head(shm, to->at, to->piece) : 0;

    if (taken == 0)
        return receive_in_steps(shm, to, take);
    cursor_advance_in_piece(to, taken);
    return finish_receive(shm, taken);
}

static OUT_OF_LINE size_t look_and_receive(struct link *link, char *to, size_t room)
{
    return link_receive_buffer(link, to, room);
}

static OUT_OF_LINE size_t receive_from_ring(struct link *link, char *to, size_t room)
{
    return link_take_into(link, to, room);
}

size_t shm_receive_buffer(struct link *link, char *to, size_t room)
{
    struct shm_link *const shm = shm_of(link);

    if (link->arrived != link->consumed || UNLIKELY(!is_uneventful(shm)))
        return look_and_receive(link, to, room);
    take_in_payload(shm);

    const size_t taken = receive_from_head(shm, to, room);

    return taken > 0 ? finish_receive(shm, taken) : receive_from_ring(link, to, room);
}
