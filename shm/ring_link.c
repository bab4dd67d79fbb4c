#include "shm/ring_link.h"

#include "base/own_fd.h"
#include "base/pool.h"
#include "shm/doorbell.h"
#include "shm/transfer.h"

#include <stdlib.h>

static struct list links;

/* The service thread's first malloc() would reserve an arena of 64 MiB, which mlockall() locks. */
static struct pool pool = POOL_OF(struct shm_link);

static void shm_flush(struct link *link)
{
    (void)link; /* nothing is ever held back */
}

static struct shm_note *note_slot(struct shm_end *end, uint32_t news)
{
    return &end->notes[news / SHM_NEWS_NOTE % LINK_NOTES_MAX];
}

static void shm_post(struct link *link, const struct note *note)
{
    struct shm_link *const shm = shm_of(link);
    struct shm_note *const slot = note_slot(shm->mine, shm->news_told);

    atomic_store_explicit(&slot->type, note->type, memory_order_relaxed);
    for (size_t i = 0; i < COUNT_OF(note->value); i++)
        atomic_store_explicit(&slot->value[i], note->value[i], memory_order_relaxed);
    shm->news_told += SHM_NEWS_NOTE;
    atomic_store(&shm->mine->news, shm->news_told);
    shm_doorbell_ring(link->fd);
}

static bool shm_take_note(struct link *link, struct note *note)
{
    struct shm_link *const shm = shm_of(link);
    struct shm_note *const slot = note_slot(shm->theirs, shm->news_taken);

    link->has_notes = shm->news_taken != (shm->news_seen & ~SHM_NEWS_GONE);
    if (!link->has_notes)
        return false;
    note->type = (uint32_t)atomic_load_explicit(&slot->type, memory_order_relaxed);
    for (size_t i = 0; i < COUNT_OF(note->value); i++)
        note->value[i] = atomic_load_explicit(&slot->value[i], memory_order_relaxed);
    shm->news_taken += SHM_NEWS_NOTE;
    return true;
}

/* Notes and failure always ring, and delivery is never awaited. */
static void shm_arm(struct link *link, unsigned wants)
{
    _Atomic uint32_t *const armed = &shm_of(link)->mine->armed;
    const uint32_t events = wants & (LINK_IN | LINK_OUT);

    if ((atomic_load(armed) & events) != events)
        atomic_fetch_or(armed, events);
}

static bool shm_drain(struct link *link)
{
    const enum shm_doorbell heard = shm_doorbell_drain(link->fd);

    if (heard == SHM_DOORBELL_HUNG_UP || heard == SHM_DOORBELL_MISUSED) {
        shm_take_in_everything(shm_of(link));
        link->ops->fail(link, heard == SHM_DOORBELL_MISUSED ? REASON_PROTOCOL : REASON_LINK_FAILED);
    }
    return heard != SHM_DOORBELL_SILENT;
}

static void shm_reclaim(struct link *link, uint64_t from, char *end)
{
    struct shm_link *const shm = shm_of(link);

    shm_end_sending(shm);
    if (!end || from >= link->sent)
        return;

    const size_t length = min_size((size_t)(link->sent - from), shm->window);
    struct cursor to = cursor_of(end - length, length);

    shm_ring_get(&shm->out, link->sent - length, &to, length);
}

static void shm_fail(struct link *link, enum reason reason)
{
    struct shm_link *const shm = shm_of(link);

    shm_set_failure(shm, reason);
    shm_tell_gone(shm);
    shm_take_in_everything(shm);
}

static void shm_destroy(struct link *link)
{
    struct shm_link *const shm = shm_of(link);

    shm_tell_gone(shm);
    shm_doorbell_close(link->fd);
    shm_region_unmap(&shm->region);
    list_remove(&links, &shm->node);
    pool_give(&pool, shm);
}

static const struct link_ops shm_link_ops = {
    .progress = shm_progress,
    .send = shm_send,
    .receive = shm_receive,
    .send_buffer = shm_send_buffer,
    .receive_buffer = shm_receive_buffer,
    .flush = shm_flush,
    .post = shm_post,
    .take_note = shm_take_note,
    .arm = shm_arm,
    .drain = shm_drain,
    .reclaim = shm_reclaim,
    .fail = shm_fail,
    .destroy = shm_destroy,
};

static struct shm_ring ring_of(struct shm_region region, uint32_t window, enum shm_side writer)
{
    const size_t size = shm_ring_size(window);

    return (struct shm_ring){.bytes = region.base + SHM_CONTROL_SIZE + writer * size,
                             .mask = (uint32_t)(size - 1)};
}

struct link *shm_link_create(struct shm_region region, uint32_t window, enum shm_side side,
                             int doorbell)
{
    const enum shm_side other = side == SHM_CALLER ? SHM_LISTENER : SHM_CALLER;
    struct shm_control *const control = (void *)region.base;
    struct shm_link *const shm = pool_take(&pool);

    if (!shm)
        return NULL;
    *shm = (struct shm_link){
        .link = {.ops = &shm_link_ops,
                 .writable = true,
                 .delivered = true,
                 .fd = doorbell,
                 .carrier = CARRIER_SHM,
                 .copy_path = PATH_SHM,
                 .lend_threshold = SIZE_MAX,
                 .receive_window = window,
                 .reclaim_limit = window,
                 .local = true},
        .mine = &control->ends[side],
        .theirs = &control->ends[other],
        .out = ring_of(region, window, side),
        .in = ring_of(region, window, other),
        .window = window,
        .writable_backlog = window - window / 4,
        .region = region,
    };
    list_append(&links, &shm->node);
    return &shm->link;
}

void shm_links_after_fork(void)
{
    LIST_EACH (node, &links) {
        struct link *const link = &CONTAINER_OF(node, struct shm_link, node)->link;

        own_fd_close(link->fd);
        link->fd = -1;
    }
}
