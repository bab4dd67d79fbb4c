/*
 * Each end keeps its own offsets in private memory and only publishes them. What it reads of the
 * peer's is loaded once and checked against those before it is used.
 *
 * No wake-up is lost because both sides store and then load in sequentially consistent order: the
 * sleeper `armed` and then an offset, the waker that offset and then `armed`. The same holds for
 * `news` and `consumed`, so of two ends that each post or consume, and then ask for
 * CHANNEL_DELIVERY, at least one sees what the other did.
 */
#include "shm/transfer.h"

#include "shm/lanes.h"
#include "shm/recent.h"
#include "shm/room.h"

/* A large copy is published in steps, so that the other end works on it meanwhile. */
#define COPY_STEP ((size_t)32 * 1024)

/* An empty ring starts again at its first lines, which are the likeliest to be in a cache. */
#define WARM_SIZE 256

static size_t backlog_of(const struct shm_channel *shm)
{
    return (size_t)(shm->channel.sent - shm->channel.released);
}

static size_t free_room(const struct shm_channel *shm)
{
    return min_size(shm->window, shm_ring_size(&shm->out)) - backlog_of(shm);
}

static bool has_fair_room(const struct shm_channel *shm)
{
    return backlog_of(shm) <= shm->writable_backlog;
}

static void update_writable(struct shm_channel *shm)
{
    shm->channel.writable = !shm->sending_ended && has_fair_room(shm);
}

void shm_end_sending(struct shm_channel *shm)
{
    shm->sending_ended = true;
    shm->channel.writable = false;
}

void shm_set_failure(struct shm_channel *shm, enum reason reason)
{
    if (!shm->channel.failure)
        shm->channel.failure = reason;
    shm_end_sending(shm);
}

static uint32_t take_ears(struct shm_channel *shm, enum shm_event event)
{
    _Atomic uint32_t *const armed = &shm->theirs->armed[event];

    return atomic_load(armed) ? atomic_exchange(armed, 0) : 0;
}

void shm_tell_news(struct shm_channel *shm)
{
    const uint32_t ears = take_ears(shm, SHM_INPUT) | take_ears(shm, SHM_ROOM);

    shm_lanes_wake(shm, (ears & ~(uint32_t)EAR_IDLER) | EAR_SERVICE);
}

void shm_tell_gone(struct shm_channel *shm)
{
    if (shm->news_told & SHM_NEWS_GONE)
        return;
    shm->news_told |= SHM_NEWS_GONE;
    atomic_store(&shm->mine->news, shm->news_told);
    if (!(shm->news_seen & SHM_NEWS_GONE))
        shm_tell_news(shm);
}

static OUT_OF_LINE void found_corrupt(struct shm_channel *shm)
{
    shm->corrupt = true;
    shm_set_failure(shm, REASON_PROTOCOL);
    shm_tell_gone(shm);
}

static OUT_OF_LINE void take_in_consumed(struct shm_channel *shm)
{
    const uint64_t consumed = atomic_load(&shm->theirs->consumed);

    if (UNLIKELY(consumed < shm->channel.released || consumed > shm->channel.sent ||
                 shm->corrupt)) {
        found_corrupt(shm);
        return;
    }
    shm->channel.released = consumed;
    update_writable(shm);
}

/* False if the peer has named a ring that is not there. */
static OUT_OF_LINE bool follow_to_ring(struct shm_channel *shm, uint32_t name)
{
    const struct shm_arena *const arena = &shm->peer->arena;
    const enum shm_kind kind = shm_kind_of(name);
    char *const bytes = name == 0          ? shm->slot->rings[!arena->side]
                        : kind == SHM_SLOT ? NULL
                                           : shm_arena_find(arena, kind, shm_block_of(name));
    const size_t size = name == 0 ? SHM_SMALL_RING : shm_block_size(kind, arena->window);

    if (!bytes || shm->channel.arrived - shm->channel.consumed > size)
        return false;
    shm->in = (struct shm_ring){.bytes = bytes, .mask = (uint32_t)size - 1, .name = name};
    return true;
}

static inline void take_in_payload(struct shm_channel *shm)
{
    struct channel *const channel = &shm->channel;
    struct shm_head *const head = &shm->theirs->head;
    const uint32_t fresh = (uint32_t)atomic_load(&head->mark) - (uint32_t)channel->arrived;

    if (fresh == 0)
        return;

    const uint64_t acknowledged = atomic_load_explicit(&head->acknowledged, memory_order_acquire);
    const uint64_t place = atomic_load_explicit(&head->place, memory_order_acquire);
    const uint64_t unread = channel->arrived + fresh - channel->consumed;

    if (UNLIKELY((place >> 32 != shm->in.name && !follow_to_ring(shm, (uint32_t)(place >> 32))) ||
                 unread > shm->window || unread > shm_ring_size(&shm->in) ||
                 acknowledged > channel->sent || shm->corrupt)) {
        found_corrupt(shm);
        return;
    }
    channel->arrived += fresh;
    shm->in.origin = (uint32_t)place;
    if (acknowledged > channel->released) {
        channel->released = acknowledged;
        if (UNLIKELY(!channel->writable))
            update_writable(shm);
    }
}

/* The peer's failure and `news` are loaded first, so the offsets cover all that came before it. */
OUT_OF_LINE void shm_take_in_everything(struct shm_channel *shm)
{
    const enum reason failure = shm->peer->failure;
    const uint32_t news = atomic_load(&shm->theirs->news);
    const uint32_t waiting = (news - shm->news_taken) / SHM_NEWS_MESSAGE;

    if (waiting > CONTROL_BACKLOG || shm->corrupt) {
        found_corrupt(shm);
        return;
    }
    take_in_payload(shm);
    take_in_consumed(shm);
    if (shm->corrupt)
        return;
    shm->news_seen = news;
    shm->channel.has_control = waiting > 0;
    if (failure || (news & SHM_NEWS_GONE))
        shm_set_failure(shm, failure ? failure : REASON_LINK_FAILED);
}

static OUT_OF_LINE void take_in_room(struct shm_channel *shm, unsigned wants)
{
    take_in_consumed(shm);
    if (wants & CHANNEL_IN)
        take_in_payload(shm);
}

void shm_progress(struct channel *channel, unsigned wants)
{
    struct shm_channel *const shm = shm_of(channel);

    if (UNLIKELY(atomic_load(&shm->theirs->news) != shm->news_seen || (wants & CHANNEL_DELIVERY)))
        shm_take_in_everything(shm);
    else if (UNLIKELY(!channel->writable && (wants & CHANNEL_OUT)))
        take_in_room(shm, wants);
    else if (wants & CHANNEL_IN)
        take_in_payload(shm);
    else if (wants & CHANNEL_OUT)
        cpu_prefetch_to_write(&shm->mine->head); /* it crosses while the write is audited */
}

static bool wake_peer(struct shm_channel *shm, enum shm_event event)
{
    return shm_lanes_wake(shm, take_ears(shm, event));
}

static inline void restart_if_empty(struct shm_channel *shm, size_t coming)
{
    if (shm_ring_position(&shm->out, shm->channel.sent) + coming > WARM_SIZE &&
        shm->channel.released == shm->channel.sent)
        shm->out.origin = (uint32_t)shm->channel.sent;
}

/* `recent` of the `length` new bytes are in the head too. */
static inline void publish(struct shm_channel *shm, size_t length, size_t recent)
{
    struct shm_head *const head = &shm->mine->head;
    const uint64_t sent = shm->channel.sent += length;

    shm->channel.copies++;
    atomic_store_explicit(&head->place, (uint64_t)shm->out.name << 32 | shm->out.origin,
                          memory_order_release);
    atomic_store_explicit(&head->acknowledged, shm->channel.consumed, memory_order_release);
    atomic_store(&head->mark, shm_mark(sent, recent));
}

/* Returns `accepted`. */
static OUT_OF_LINE size_t finish_send(struct shm_channel *shm, size_t accepted, bool was_all)
{
    /* `released` is only as new as it had to be, and must not make the window look full. */
    if (shm->channel.writable && !has_fair_room(shm) && was_all)
        take_in_consumed(shm);
    update_writable(shm);
    if (accepted > 0)
        shm->channel.relays += wake_peer(shm, SHM_INPUT);
    return accepted;
}

/* Copies at most `length` bytes, and returns how many. */
static size_t put_step(struct shm_channel *shm, struct cursor *from, size_t length)
{
    const size_t run = shm_ring_run(&shm->out, shm->channel.sent, min_size(length, from->piece));

    if (run < SHM_BULK_MIN) {
        shm_ring_put(&shm->out, shm->channel.sent, from, length);
        return length;
    }
    shm_bulk_copy(&shm->bulk, shm_ring_at(&shm->out, shm->channel.sent), from->at, run);
    cursor_skip(from, run);
    return run;
}

/* A ring that only seems full goes too: asking the reader at every turn of it would cost more. */
static void make_room(struct shm_channel *shm, size_t coming)
{
    const size_t needed = min_size(backlog_of(shm) + coming, shm->window);

    if (needed <= shm_ring_size(&shm->out) || shm->sending_ended)
        return;
    take_in_consumed(shm);
    shm_room_widen(shm, needed);

    const size_t size = shm_ring_size(&shm->out);

    shm->writable_backlog = needed <= size ? shm->fair_backlog : (uint32_t)(size - size / 4);
}

static OUT_OF_LINE size_t send_in_steps(struct shm_channel *shm, struct cursor *from)
{
    const size_t offered = from->left;

    make_room(shm, offered);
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

static HOT_INLINE bool fits_in_head(const struct shm_channel *shm, size_t length)
{
    return length > 0 && length <= SHM_RECENT_SIZE && shm->channel.writable &&
           backlog_of(shm) + length <= shm_ring_size(&shm->out) &&
           shm_ring_run(&shm->out, shm->channel.sent, length) == length;
}

/* Returns `length`. The ring gets the bytes too: for reclaim(), and for a reader that is behind. */
static HOT_INLINE size_t send_in_head(struct shm_channel *shm, const char *bytes, size_t length)
{
    shm_copy_small(shm_ring_at(&shm->out, shm->channel.sent), bytes, length);
    shm_recent_put(&shm->mine->head, shm->channel.sent, bytes, length);
    publish(shm, length, length);
    if (UNLIKELY(!has_fair_room(shm) || atomic_load(&shm->theirs->armed[SHM_INPUT])))
        return finish_send(shm, length, true);
    return length;
}

size_t shm_send(struct channel *channel, struct cursor *from)
{
    struct shm_channel *const shm = shm_of(channel);
    const size_t length = from->left;
    const char *const bytes = from->at;

    restart_if_empty(shm, length);
    if (from->piece != length || !fits_in_head(shm, length))
        return send_in_steps(shm, from);
    cursor_advance_in_piece(from, length);
    return send_in_head(shm, bytes, length);
}

static inline void consume(struct shm_channel *shm, size_t length)
{
    const uint64_t consumed = shm->channel.consumed += length;

    shm->channel.copies++;
    atomic_store(&shm->mine->consumed, consumed);
}

/* Returns `taken`. A writer is woken for a fair share of the window, not for every byte. */
static OUT_OF_LINE size_t wake_writer_if_room(struct shm_channel *shm, size_t taken)
{
    const uint32_t sent = (uint32_t)atomic_load(&shm->theirs->head.mark);

    if (sent - (uint32_t)shm->channel.consumed <= shm->fair_backlog)
        wake_peer(shm, SHM_ROOM);
    return taken;
}

static inline size_t finish_receive(struct shm_channel *shm, size_t taken)
{
    return UNLIKELY(atomic_load(&shm->theirs->armed[SHM_ROOM])) ? wake_writer_if_room(shm, taken)
                                                                : taken;
}

static OUT_OF_LINE size_t receive_in_steps(struct shm_channel *shm, struct cursor *to,
                                           enum channel_take take)
{
    const size_t length =
        min_size(to->left, (size_t)(shm->channel.arrived - shm->channel.consumed));

    if (UNLIKELY(take == CHANNEL_PEEK && length > 0))
        shm_ring_get(&shm->in, shm->channel.consumed, to, length);
    if (UNLIKELY(take == CHANNEL_PEEK || length == 0))
        return length;
    for (size_t left = length, step; left > 0; left -= step) {
        step = min_size(left, COPY_STEP);
        if (UNLIKELY(take == CHANNEL_DISCARD))
            cursor_skip(to, step);
        else
            shm_ring_get(&shm->in, shm->channel.consumed, to, step);
        consume(shm, step);
    }
    return finish_receive(shm, length);
}

/* Takes all that is unread, if it is one small send and fits. Returns how much that was. */
static HOT_INLINE size_t receive_from_head(struct shm_channel *shm, char *to, size_t room)
{
    const size_t unread = (size_t)(shm->channel.arrived - shm->channel.consumed);

    if (unread == 0 || unread > min_size(SHM_RECENT_SIZE, room) ||
        !shm_recent_get(&shm->theirs->head, shm->channel.arrived, to, unread))
        return 0;
    consume(shm, unread);
    return unread;
}

size_t shm_receive(struct channel *channel, struct cursor *to, enum channel_take take)
{
    struct shm_channel *const shm = shm_of(channel);
    const bool is_plain = take == CHANNEL_CONSUME && to->piece == to->left;
    const size_t taken = is_plain ? receive_from_head(shm, to->at, to->piece) : 0;

    if (taken == 0)
        return receive_in_steps(shm, to, take);
    cursor_advance_in_piece(to, taken);
    return finish_receive(shm, taken);
}

__attribute__((flatten)) size_t shm_poll_receive(struct channel *channel, struct cursor *to)
{
    shm_progress(channel, CHANNEL_IN);
    return channel_has_only_copies(channel) ? shm_receive(channel, to, CHANNEL_CONSUME) : 0;
}
