/* What follows from the state of a peer and its channels, and small steps that keep it true. */
#pragma once

#include "base/clock.h"
#include "sdp/peer_state.h"

#define SDP_TICK (20 * MILLISECOND)
#define SDP_CACHE_IDLE SECOND
#define SDP_CRAWL_LAG (150 * MILLISECOND)

/* The longest write that needs no more than one of the least buffers. */
#define SDP_SMALL_WRITE (BUFFER_LEAST - HEADERS_SIZE)

/*
 * Bytes are accepted without a credit only while the channel keeps no more than this. If the peer's
 * process stops, they reach it by a replay, all of which the kernel must take at once.
 */
#define SDP_QUEUE_MAX ((size_t)128 << 10)

static inline struct sdp_channel *sdp_channel_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct sdp_channel, base);
}

static inline uint64_t sdp_credits(const struct sdp_peer *peer)
{
    return peer->mseq.limit - peer->mseq.sent;
}

/* The credits that the other end has left. */
static inline uint64_t sdp_granted_credits(const struct sdp_peer *peer)
{
    return peer->mseq.granted - peer->mseq.received;
}

/* The last MSeq that there is a buffer for. The peer's Hello, whose MSeq is 0, takes one too. */
static inline uint64_t sdp_grantable(const struct sdp_peer *peer)
{
    return peer->inbox.reposted + BANK_BUFFERS - 1;
}

static inline size_t sdp_unsent(const struct sdp_channel *channel)
{
    return channel->is_stranded || channel->posted > channel->out.to
               ? 0
               : channel->out.to - channel->posted;
}

/* Whether the next payload may go at once, as Data or otherwise. */
static inline bool sdp_is_caught_up(const struct sdp_channel *channel)
{
    return sdp_unsent(channel) == 0 && !(channel->owed & OWE_RECALL);
}

static inline size_t sdp_advertised(const struct sdp_channel *channel)
{
    return channel->adverts.end > channel->in.to ? channel->adverts.end - channel->in.to : 0;
}

static inline bool sdp_has_target(const struct sdp_channel *channel)
{
    return channel->target.offset == channel->out.to && channel->target.end > channel->out.to;
}

static inline bool sdp_offers_sink(const struct sdp_channel *channel)
{
    return channel->sink.transfer && channel->sink.stage == STAGE_OFFERED;
}

/* A writer uses an offer only for the very bytes that it names, and not after its last message. */
static inline bool sdp_sink_is_settled(const struct sdp_channel *channel)
{
    return channel->sink.stage == STAGE_SETTLED || channel->in.to != channel->sink.extent.offset ||
           channel->peer_done || channel->is_forsaken;
}

/* Whether the writer's transfer needs nothing more from the other end's process. */
static inline bool sdp_source_is_ending(const struct sdp_channel *channel)
{
    return channel->source.count > 0 && !channel->offered;
}

/* Whether ending that transfer now would take the queue pair with it. */
static inline bool sdp_source_is_in_use(const struct sdp_channel *channel)
{
    const struct sdp_peer *const peer = channel->peer;

    return channel->source.count > 0 &&
           source_is_in_use(&channel->source, &peer->pair, peer->mseq.confirmed);
}

/* With the socket locked. */
static inline bool sdp_write_pays(const struct sdp_channel *channel)
{
    return !channel->weighs_cost || !channel->write_cost.is_barred;
}

static inline bool sdp_wants_zcopy(const struct sdp_channel *channel)
{
    return !channel->weighs_cost ||
           cost_hides_round_trip(&channel->write_cost, channel->peer->probe.round_trip);
}

/* The latest that is no longer a draft. */
static inline uint64_t sdp_posted_mseq(const struct sdp_peer *peer)
{
    return peer->mseq.sent - (peer->draft.start != NULL);
}

static inline size_t sdp_window_left(const struct sdp_channel *channel)
{
    return channel->window - (channel->out.to - channel->released);
}

static inline size_t sdp_queue_left(const struct sdp_channel *channel)
{
    return SDP_QUEUE_MAX - min_size(SDP_QUEUE_MAX, channel->out.to - channel->released);
}

static inline bool sdp_has_plenty(const struct sdp_peer *peer)
{
    return sdp_credits(peer) >= CREDITS_SCARCE &&
           pair_free_slots(&peer->pair) >= CREDITS_SCARCE - KEEP_AFTER_BULK;
}

/* How many bytes could be sent now, with `keep` credits left. */
static inline size_t sdp_credit_bytes(const struct sdp_peer *peer, size_t keep)
{
    const size_t buffer =
        min_size(peer->outbox.banks.now.size, min_size(peer->sizes.far, peer->sizes.far_next));

    return (sdp_credits(peer) - min_size(sdp_credits(peer), keep)) * (buffer - HEADERS_SIZE);
}

/* No more is lent than a replay could bring, or than there are credits to send it with. */
static inline size_t sdp_shelf_left(const struct sdp_channel *channel)
{
    const struct sdp_peer *const peer = channel->peer;
    const size_t backed = sdp_credit_bytes(peer, KEEP_AFTER_BULK);
    const size_t unbacked = backed - min_size(backed, peer->lent);
    const size_t room = unbacked > sdp_queue_left(channel) ? unbacked : sdp_queue_left(channel);

    return min_size(min_size(room, sdp_window_left(channel)),
                    channel->shelf.size - (channel->out.to - channel->released));
}

static inline bool sdp_is_writable(const struct sdp_channel *channel)
{
    if (channel->lent)
        return channel->is_sendable && sdp_shelf_left(channel) >= channel->fair_share;
    return channel->is_sendable && sdp_window_left(channel) >= channel->fair_share &&
           (sdp_queue_left(channel) >= channel->fair_share || sdp_has_plenty(channel->peer));
}

/* Whether something that matters is on its way, and not yet known to be in the peer's memory. */
static inline bool sdp_is_unconfirmed(const struct sdp_channel *channel)
{
    return channel->vital > channel->peer->mseq.confirmed ||
           channel->far_mailbox.written_at > channel->peer->spills.confirmed;
}

/* An RdmaRdCompl counts, unless a STOP has overtaken it by way of the mailbox. */
static inline bool sdp_is_delivered(const struct sdp_channel *channel)
{
    return sdp_unsent(channel) == 0 && !controls_next(&channel->controls_out) &&
           !((channel->owed & OWE_RD_COMPL) && !channel->far_mailbox.written_at) &&
           !sdp_is_unconfirmed(channel);
}

/* After a change to anything that `in_limit` depends on. */
static inline void sdp_admit_input(struct sdp_channel *channel)
{
    const bool is_barred = channel->fate || channel->peer_done || sdp_advertised(channel) > 0 ||
                           channel->duplicates > 0;

    channel->in_limit = is_barred ? 0 : channel->base.receive_window;
}

static inline void sdp_admit_output(struct sdp_channel *channel)
{
    channel->is_sendable = !channel->fate && !channel->sending_over && channel->source.count == 0 &&
                           !channel->awaits_sink_until;
    channel->small_limit = channel->is_sendable && !channel->lent ? SDP_SMALL_WRITE : 0;
}

/* Has a probe follow, unless one that is on its way will tell. */
static inline void sdp_chase(struct sdp_channel *channel)
{
    struct sdp_peer *const peer = channel->peer;

    if (sdp_is_unconfirmed(channel) &&
        (channel->vital > peer->probe.mseq || channel->far_mailbox.written_at > peer->probe.spills))
        peer->owed |= OWE_PROBE;
}

static inline void sdp_expect_header(struct sdp_peer *peer)
{
    peer->usual_header = peer->greeted && !peer->spills.is_expected ? MID_DATA : UINT32_MAX;
}

/* Gives the channel a turn, for `debts` and for its unsent bytes and control messages. */
static inline void sdp_owe(struct sdp_channel *channel, unsigned debts)
{
    channel->owed |= debts;
    if (!channel->sender.listed)
        list_append(&channel->peer->senders, &channel->sender);
    channel->peer->owed |= OWE_TURNS;
}

static inline void sdp_keep_ticking(struct sdp_peer *peer)
{
    struct ticker *const ticker = &peer->ticker;

    if (ticker->running)
        return;
    ticker->running = true;
    ticker->last = clock_now();
    ticker->next = ticker->last + SDP_TICK;
    service_wake_at(&peer->task, ticker->next);
}

static OUT_OF_LINE __attribute__((unused)) void sdp_activate(struct sdp_channel *channel)
{
    list_append(&channel->peer->active, &channel->active);
    sdp_keep_ticking(channel->peer);
}

/* Whatever may leave something unsettled calls this. */
static inline void sdp_keep_active(struct sdp_channel *channel)
{
    if (UNLIKELY(!channel->active.listed))
        sdp_activate(channel);
}

static inline void sdp_watch_adverts(struct sdp_peer *peer, uint64_t due)
{
    if (peer->advert_due != 0 && due >= peer->advert_due)
        return;
    peer->advert_due = due;
    service_wake_at(&peer->task, due);
}

/* After a use of the cache. */
static inline void sdp_keep_trimming(struct sdp_peer *peer)
{
    if (peer->trim_due)
        return;
    peer->trim_due = clock_now() + SDP_CACHE_IDLE;
    service_wake_at(&peer->task, peer->trim_due);
}

static inline void sdp_add_chore(struct sdp_peer *peer)
{
    peer->has_chores = true;
    service_wake(&peer->task);
}

/* False if it is full. */
static inline bool sdp_add_note(struct notes *notes, const struct note *note)
{
    if (notes->first == notes->end)
        notes->first = notes->end = 0;
    if (notes->end - notes->first == SDP_MOST_NOTES)
        return false;
    notes->notes[notes->end++ % SDP_MOST_NOTES] = *note;
    return true;
}

/* The oldest, or NULL. */
static inline const struct note *sdp_next_note(const struct notes *notes)
{
    return notes->first == notes->end ? NULL : &notes->notes[notes->first % SDP_MOST_NOTES];
}
