/*
 * Each end keeps its own offsets in private memory and only publishes them. What it reads of the
 * peer's is loaded once and checked against those before it is used.
 *
 * No wake-up is lost because both sides store and then load in sequentially consistent order: the
 * sleeper `armed` and then an offset, the waker that offset and then `armed`.
 */
#include "shm/transfer.h"

#include "shm/doorbell.h"

/* A large copy is published in steps, so that the other end works on it meanwhile. */
#define COPY_STEP ((size_t)32 * 1024)

/* Requests and replies that fit stay within this much of a ring, and touch no other page. */
#define WARM_SIZE 4096

static size_t room(const struct shm_link *shm)
{
    return shm->window - (size_t)(shm->link.sent - shm->link.released);
}

/* A writer is woken for a quarter of the window, not for every byte. */
static bool backlog_is_writable(const struct shm_link *shm, uint64_t backlog)
{
    return backlog <= shm->window - shm->window / 4;
}

static void update_writable(struct shm_link *shm)
{
    shm->link.writable =
        !shm->sending_ended && backlog_is_writable(shm, shm->link.sent - shm->link.released);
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

static __attribute__((cold, noinline)) void found_corrupt(struct shm_link *shm)
{
    shm->corrupt = true;
    shm_set_failure(shm, REASON_PROTOCOL);
    shm_tell_gone(shm);
}

static inline void release_up_to(struct shm_link *shm, uint64_t offset)
{
    if (UNLIKELY(offset > shm->link.sent || shm->corrupt)) {
        found_corrupt(shm);
    } else if (offset > shm->link.released) {
        shm->link.released = offset;
        update_writable(shm);
    }
}

static void take_in_consumed(struct shm_link *shm)
{
    const uint64_t consumed = atomic_load(&shm->theirs->consumed);

    if (UNLIKELY(consumed < shm->link.released))
        found_corrupt(shm);
    else
        release_up_to(shm, consumed);
}

static inline void take_in_payload(struct shm_link *shm)
{
    struct shm_head *const head = &shm->theirs->head;
    const uint32_t fresh = (uint32_t)atomic_load(&head->mark) - (uint32_t)shm->link.arrived;

    if (fresh == 0)
        return;
    if (UNLIKELY(shm->link.arrived + fresh - shm->link.consumed > shm->window || shm->corrupt)) {
        found_corrupt(shm);
        return;
    }
    shm->link.arrived += fresh;
    shm->in.origin = atomic_load_explicit(&head->origin, memory_order_relaxed);
    release_up_to(shm, atomic_load_explicit(&head->acknowledged, memory_order_acquire));
}

/* `news` is loaded first, so the offsets cover all that came before it. */
__attribute__((cold, noinline)) void shm_take_in_everything(struct shm_link *shm)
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

void shm_progress(struct link *link, unsigned wants)
{
    struct shm_link *const shm = shm_of(link);

    if (UNLIKELY(atomic_load(&shm->theirs->news) != shm->news_seen)) {
        shm_take_in_everything(shm);
        return;
    }
    if (wants & LINK_IN)
        take_in_payload(shm);
    if (UNLIKELY((wants & LINK_DELIVERY) || ((wants & LINK_OUT) && !link->writable)))
        take_in_consumed(shm);
}

static __attribute__((noinline)) void wake_peer(struct shm_link *shm)
{
    if (atomic_exchange(&shm->theirs->armed, 0))
        shm_doorbell_ring(shm->link.fd);
}

static uint64_t mark_of(uint64_t sent, size_t recent)
{
    return (uint64_t)recent << 32 | (uint32_t)sent;
}

/* Comes right before the store to `mark`, so that the reader takes the line away only once. */
static inline void describe_ring(struct shm_link *shm)
{
    struct shm_head *const head = &shm->mine->head;

    atomic_store_explicit(&head->origin, shm->out.origin, memory_order_relaxed);
    atomic_store_explicit(&head->acknowledged, shm->link.consumed, memory_order_release);
}

/* The ring gets the bytes too: for reclaim(), and for a reader that is more than a send behind. */
static inline void send_small(struct shm_link *shm, struct cursor *from, size_t length)
{
    struct shm_head *const head = &shm->mine->head;
    uint64_t words[SHM_RECENT_WORDS] = {0};
    struct cursor again = *from;

    cursor_read(&again, words, length);
    shm_ring_put(&shm->out, shm->link.sent, from, length);
    atomic_store_explicit(&head->mark, mark_of(shm->link.sent, 0), memory_order_release);
#pragma GCC unroll 8
    for (size_t i = 0; i < SHM_RECENT_WORDS; i++)
        atomic_store_explicit(&head->recent[i], words[i], memory_order_release);
    shm->link.sent += length;
    describe_ring(shm);
    atomic_store(&head->mark, mark_of(shm->link.sent, length));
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

static void send_in_steps(struct shm_link *shm, struct cursor *from)
{
    while (from->left > 0) {
        const size_t wanted = min_size(from->left, COPY_STEP);

        if (room(shm) < wanted)
            take_in_consumed(shm);

        const size_t step = min_size(wanted, room(shm));

        if (step == 0 || shm->sending_ended)
            return;
        shm->link.sent += put_step(shm, from, step);
        describe_ring(shm);
        atomic_store(&shm->mine->head.mark, mark_of(shm->link.sent, 0));
    }
}

size_t shm_send(struct link *link, struct cursor *from)
{
    struct shm_link *const shm = shm_of(link);
    const size_t offered = from->left;

    if (UNLIKELY(shm->sending_ended || offered == 0))
        return 0;
    if (link->released == link->sent &&
        shm_ring_position(&shm->out, link->sent) + offered > WARM_SIZE)
        shm->out.origin = (uint32_t)link->sent;
    if (offered <= SHM_RECENT_SIZE && LIKELY(offered <= room(shm)))
        send_small(shm, from, offered);
    else
        send_in_steps(shm, from);
    if (UNLIKELY(!backlog_is_writable(shm, link->sent - link->released))) {
        /* `released` is only as new as it had to be, and must not make the window look full. */
        if (link->writable && from->left == 0)
            take_in_consumed(shm);
        update_writable(shm);
    }
    if (UNLIKELY(atomic_load(&shm->theirs->armed) & LINK_IN) && from->left < offered)
        wake_peer(shm);
    return offered - from->left;
}

/* False if the head does not repeat all the unread bytes, or has changed meanwhile. */
static inline bool receive_recent(struct shm_link *shm, struct cursor *to, size_t length)
{
    struct shm_head *const head = &shm->theirs->head;
    const size_t unread = (size_t)(shm->link.arrived - shm->link.consumed);
    uint64_t words[SHM_RECENT_WORDS];

    if (unread > SHM_RECENT_SIZE)
        return false;

    const uint64_t mark = atomic_load_explicit(&head->mark, memory_order_acquire);
    const size_t recent = (size_t)(mark >> 32);

    if ((uint32_t)mark != (uint32_t)shm->link.arrived || recent < unread ||
        recent > SHM_RECENT_SIZE)
        return false;
#pragma GCC unroll 8
    for (size_t i = 0; i < SHM_RECENT_WORDS; i++)
        words[i] = atomic_load_explicit(&head->recent[i], memory_order_acquire);
    if (atomic_load_explicit(&head->mark, memory_order_relaxed) != mark)
        return false;
    cursor_write(to, (const char *)words + (recent - unread), length);
    return true;
}

static inline void consume(struct shm_link *shm, size_t length)
{
    shm->link.consumed += length;
    atomic_store(&shm->mine->consumed, shm->link.consumed);
}

static void receive_in_steps(struct shm_link *shm, struct cursor *to, size_t length)
{
    while (length > 0) {
        const size_t step = min_size(length, COPY_STEP);

        shm_ring_get(&shm->in, shm->link.consumed, to, step);
        consume(shm, step);
        length -= step;
    }
}

static __attribute__((noinline)) void wake_writer_if_room(struct shm_link *shm)
{
    const uint32_t sent = (uint32_t)atomic_load(&shm->theirs->head.mark);

    if (backlog_is_writable(shm, sent - (uint32_t)shm->link.consumed))
        wake_peer(shm);
}

size_t shm_receive(struct link *link, struct cursor *to, enum link_take take)
{
    struct shm_link *const shm = shm_of(link);
    const size_t length = min_size(to->left, (size_t)(link->arrived - link->consumed));

    if (UNLIKELY(length == 0))
        return 0;
    if (UNLIKELY(take == LINK_PEEK)) {
        shm_ring_get(&shm->in, link->consumed, to, length);
        return length;
    }
    if (UNLIKELY(take == LINK_DISCARD)) {
        cursor_skip(to, length);
        consume(shm, length);
    } else if (receive_recent(shm, to, length)) {
        consume(shm, length);
    } else {
        receive_in_steps(shm, to, length);
    }
    if (UNLIKELY(atomic_load(&shm->theirs->armed) & LINK_OUT))
        wake_writer_if_room(shm);
    return length;
}
