#include "sdp/lend.h"

#include "base/os/signals.h"
#include "sdp/draft.h"

/* A write that ends at the shelf's end makes two adverts. */
#define ADVERTS_PER_WRITE 2

/* Small writes that may follow a large one, as a trailer does, before merging is the better way. */
#define MOST_SMALL_WRITES 4

static size_t shelf_size_for(size_t window)
{
    size_t size = WINDOW_MIN;

    while (size < min_size(window, ZCOPY_MOST))
        size *= 2;
    return size;
}

static bool is_on_shelf(const struct sdp_channel *channel)
{
    return channel->out.ring == channel->shelf.base;
}

bool lend_tidy(struct sdp_channel *channel)
{
    if (channel->released < channel->shelf.lent_to)
        return false;
    if (is_on_shelf(channel) && !store_shrink(&channel->out))
        return false;
    shelf_close(&channel->shelf);
    return true;
}

/* A shelf that is smaller than the window still serves, if no larger can be pinned. */
static void enlarge_shelf(struct sdp_channel *channel, size_t wanted)
{
    struct sdp_peer *const peer = channel->peer;
    const size_t least = shelf_size_for(channel->first_window);
    struct shelf old = channel->shelf;
    struct shelf next = {0};

    lock_release(&peer->lock);
    for (size_t size = wanted; size > old.size && size >= least && !next.base; size /= 2)
        shelf_open(&next, &peer->pair, size);
    lock_take(&peer->lock);
    if (!next.base || next.size < wanted)
        retry_later(&channel->shelf_retry, channel->out.to, wanted);
    if (!next.base)
        return;
    if (is_on_shelf(channel))
        store_adopt(&channel->out, next.base, next.size);
    channel->shelf = next;
    shelf_close(&old);
}

static bool may_begin(const struct sdp_channel *channel)
{
    return channel->is_sendable && sdp_is_caught_up(channel) &&
           channel->out.to >= channel->source.retry.from && sdp_wants_zcopy(channel);
}

/* Only grown buffers could take the lent bytes back, and they show that the bulk is no one-off. */
bool lend_prepare(struct sdp_channel *channel)
{
    const size_t size = shelf_size_for(channel->window);

    if (!may_begin(channel) || channel->out.to < channel->window ||
        !banks_are_grown(&channel->peer->outbox.banks))
        return false;
    if (channel->released < channel->shelf.lent_to)
        return is_on_shelf(channel);
    /* Registering calls malloc(), which a handler may have interrupted. */
    if (channel->shelf.size < size && channel->out.to >= channel->shelf_retry.from &&
        !signals_in_handler())
        enlarge_shelf(channel, size);
    if (channel->shelf.base && !is_on_shelf(channel) &&
        store_length(&channel->out) <= channel->shelf.size)
        store_adopt(&channel->out, channel->shelf.base, channel->shelf.size);
    return is_on_shelf(channel) && may_begin(channel);
}

static void count_lent(struct sdp_channel *channel, size_t lent)
{
    channel->peer->lent += lent - channel->lent;
    channel->lent = lent;
    sdp_admit_output(channel);
}

/* Returns false if the supply has run dry. */
static bool lend_run(struct sdp_channel *channel, const struct supply *supply, size_t *left)
{
    const struct iovec room = store_room(&channel->out, *left);
    const struct iovec run = {room.iov_base, supply->fill(supply, room)};
    const bool is_first = channel->lent == 0;

    if (run.iov_len == 0)
        return false;
    if (is_first)
        pace_offered(&channel->pace, clock_now());
    draft_add_advert(channel, channel->out.to, run, channel->shelf.region->rkey,
                     CHUNK_LENT | (supply->is_file ? CHUNK_NO_PIPE : 0), is_first);
    channel->posted += is_first;
    channel->shelf.lent_to = channel->out.to += run.iov_len;
    channel->peer->sizes.large_bytes += run.iov_len;
    count_lent(channel, channel->out.to - channel->posted);
    *left -= run.iov_len;
    return run.iov_len == room.iov_len;
}

size_t lend_accept(struct sdp_channel *channel, const struct supply *supply)
{
    const size_t length = supply->left;
    struct sdp_peer *const peer = channel->peer;
    /* The store keeps what has been released until progress() has shown that. */
    const size_t vacant = channel->shelf.size - store_length(&channel->out);
    const size_t room = min_size(length, min_size(vacant, sdp_shelf_left(channel)));
    size_t left = room;

    channel->small_writes = length < channel->base.zcopy_threshold ? channel->small_writes + 1 : 0;
    if (channel->small_writes > MOST_SMALL_WRITES ||
        sdp_credits(peer) <= KEEP_ALWAYS + ADVERTS_PER_WRITE ||
        pair_free_slots(&peer->pair) <= ADVERTS_PER_WRITE) {
        lend_recall(channel, false);
        return 0;
    }
    while (left > 0 && lend_run(channel, supply, &left))
        continue;
    if (channel->lent)
        sdp_watch_adverts(peer, pace_next(&channel->pace));
    return room - left;
}

void lend_note_fetched(struct sdp_channel *channel, size_t length)
{
    count_lent(channel, channel->lent - length);
    if (channel->posted >= channel->source.retry.from + channel->window)
        channel->source.retry.misses = 0;
}

void lend_recall(struct sdp_channel *channel, bool is_miss)
{
    if (channel->lent == 0)
        return;
    if (is_miss)
        retry_later(&channel->source.retry, channel->out.to, channel->lent);
    count_lent(channel, 0);
    if (!channel->fate)
        sdp_owe(channel, OWE_RECALL);
}

void lend_make_way(struct sdp_peer *peer, size_t length)
{
    if (peer->lent + length <= sdp_credit_bytes(peer, KEEP_ALWAYS))
        return;
    LIST_EACH (node, &peer->active) {
        struct sdp_channel *const channel = CONTAINER_OF(node, struct sdp_channel, active);

        if (sdp_queue_left(channel) == 0)
            lend_recall(channel, true);
    }
}
