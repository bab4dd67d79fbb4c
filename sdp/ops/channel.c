#include "sdp/ops/channel.h"

#include "sdp/ears.h"
#include "sdp/fate.h"
#include "sdp/growth.h"
#include "sdp/intake.h"
#include "sdp/lend.h"
#include "sdp/ops/fetch.h"
#include "sdp/ops/offer.h"
#include "sdp/ops/write.h"
#include "sdp/progress.h"
#include "sdp/transmit.h"

static struct sdp_channel *lock_channel(struct channel *base)
{
    struct sdp_channel *const channel = sdp_channel_of(base);

    lock_take(&channel->peer->lock);
    return channel;
}

/* A DisConn stays out of sight while a fetch is open, which would move `arrived` after it. */
static void show_controls(struct sdp_channel *channel)
{
    const struct control_message *const next = controls_next(&channel->controls_in);

    channel->base.has_control = channel->shown_controls != channel->controls_in.first &&
                                !(channel->sink.transfer && control_ends_payload(next->type));
}

static inline void show_offsets(struct sdp_channel *channel)
{
    channel->base.arrived = channel->in.to;
    channel->base.released = channel->released;
    store_release(&channel->out, channel->released);
}

/* Bytes that come while a transfer is open lie behind its own, or repeat them. */
static void show_input(struct sdp_channel *channel)
{
    struct channel *const base = &channel->base;

    base->arrived = channel->sink.transfer ? base->consumed : channel->in.to;
    base->advertised = channel->in.to + sdp_advertised(channel) - base->arrived;
    base->adverts = channel->advert_count;
    base->invites = channel->sink.tries > 0;
}

/* The card alone ends such a transfer, and soon. */
static bool is_awaiting_card(const struct sdp_channel *channel)
{
    return channel->sink.transfer || (!channel->peer->failure && (sdp_source_is_ending(channel) ||
                                                                  sdp_source_is_in_use(channel)));
}

static void show_all(struct sdp_channel *channel)
{
    struct channel *const base = &channel->base;

    if (channel->sink.transfer)
        fetch_advance(channel);
    if (base->advert)
        offer_advance(channel);
    if (channel->wanted_window && !channel->fate) {
        growth_answer(channel);
        transmit_owed(channel->peer);
    }
    if (!channel->is_reclaimed)
        show_offsets(channel);
    show_input(channel);
    channel->shown_controls = channel->controls_in.end;
    channel->has_news = base->advert || channel->sink.transfer || channel->is_reclaimed;
    show_controls(channel);
    base->stranded = channel->is_stranded ? channel->out.to - channel->posted : 0;
    base->writable = sdp_is_writable(channel);
    base->holding = channel->peer->draft.start && channel->vital == channel->peer->mseq.sent;
    base->delivered = channel->fate ? channel->was_delivered : sdp_is_delivered(channel);
    base->hung_up = channel->hung_up;
    base->failure = is_awaiting_card(channel) ? REASON_NONE : channel->fate;
}

/* Waiting for credits is no fault of the reader's while the other process keeps granting some. */
static void chase_delivery(struct sdp_channel *channel)
{
    struct sdp_peer *const peer = channel->peer;

    lend_recall(channel, true);

    const bool is_queued =
        sdp_unsent(channel) > 0 ||
        (!sdp_is_writable(channel) && sdp_window_left(channel) >= channel->fair_share);
    const bool is_behind = is_queued && peer->mseq.confirmed < peer->mseq.sent;

    channel->base.is_travelling = sdp_is_unconfirmed(channel) || is_behind ||
                                  channel->awaits_sink_until ||
                                  (is_queued && channel->heard != peer->mseq.received);
    channel->heard = peer->mseq.received;
    sdp_chase(channel);
    if (is_behind && peer->probe.mseq < peer->mseq.sent)
        peer->owed |= OWE_PROBE;
    transmit_flush(peer);
}

static OUT_OF_LINE void settle(struct sdp_channel *channel, unsigned wants, bool has_come)
{
    struct sdp_peer *const peer = channel->peer;

    if (UNLIKELY(peer->spills.is_expected) && !peer->failure) {
        intake_mail(channel);
        has_come = true;
    }
    if (has_come || pair_is_faulty(&peer->pair))
        progress_answer(peer);
    if ((wants & CHANNEL_IN) && store_length(&channel->in) == 0)
        transmit_relief(peer);
    if ((wants & CHANNEL_DELIVERY) && !channel->fate)
        chase_delivery(channel);
    show_all(channel);
}

static HOT_INLINE void poll_and_show(struct sdp_channel *channel, struct sdp_peer *peer,
                                     unsigned wants)
{
    peer->attendance.was_polled = true;
    if (UNLIKELY(pair_is_faulty(&peer->pair))) {
        settle(channel, wants, true);
        return;
    }

    const bool has_come = intake_poll(peer);

    /* The last test is for anything but CHANNEL_IN or CHANNEL_OUT alone. */
    if (UNLIKELY(peer->owed || channel->has_news || !channel->base.writable ||
                 sdp_granted_credits(peer) <= CREDITS_LOW || wants - 1 >= CHANNEL_OUT))
        settle(channel, wants, has_come);
    else
        show_offsets(channel);
}

static __attribute__((flatten)) void progress(struct channel *base, unsigned wants)
{
    struct sdp_channel *const channel = lock_channel(base);

    base->may_reply = false;
    poll_and_show(channel, channel->peer, wants);
    lock_release(&channel->peer->lock);
}

/* After a DisConn the writer waits to hear that it has nothing left to keep. */
static inline bool owes_report(const struct sdp_channel *channel)
{
    return channel->in.from - channel->reported >= channel->report_step ||
           (UNLIKELY(channel->peer_done) && store_length(&channel->in) == 0);
}

static OUT_OF_LINE void report(struct sdp_channel *channel)
{
    if (owes_report(channel) && !channel->fate)
        sdp_owe(channel, OWE_REPORT);
    transmit_owed(channel->peer);
}

/* A reply goes on the credits that came with its request. */
static HOT_INLINE void count_consumed(struct sdp_channel *channel)
{
    channel->base.consumed = channel->in.from;
    channel->burst = 0;
    channel->base.may_reply = channel->base.writable;
    sdp_keep_active(channel);
}

static void copy_out(struct sdp_channel *channel, struct cursor *to, size_t length)
{
    const uint64_t began = length >= COST_LEAST_SAMPLE ? clock_now() : 0;

    store_copy(&channel->in, channel->in.from, to, length);
    if (began)
        cost_note_copy(&channel->read_cost, length, clock_now() - began);
}

static OUT_OF_LINE size_t receive_in_parts(struct sdp_channel *channel, struct cursor *to,
                                           enum channel_take take)
{
    struct sdp_peer *const peer = channel->peer;
    const size_t length = min_size(to->left, channel->base.arrived - channel->base.consumed);

    fetch_note_copy(channel, to->left);
    if (take == CHANNEL_DISCARD)
        cursor_skip(to, length);
    else
        copy_out(channel, to, length);
    if (length > 0 && take != CHANNEL_PEEK) {
        inbox_release(&peer->inbox, &channel->in, channel->in.from + length);
        count_consumed(channel);
        if (owes_report(channel) || sdp_granted_credits(peer) <= CREDITS_LOW)
            report(channel);
    }
    return length;
}

static HOT_INLINE size_t receive_locked(struct sdp_channel *channel, struct cursor *to,
                                        enum channel_take take)
{
    const size_t length = channel->base.arrived - channel->base.consumed;

    if (UNLIKELY(take != CHANNEL_CONSUME || length - 1 >= COPY_MOST_AT_ONCE || length > to->piece ||
                 to->piece != to->left || !store_is_in_line(&channel->in)))
        return length > 0 ? receive_in_parts(channel, to, take) : 0;
    memcpy(to->at, store_line(&channel->in), length);
    cursor_advance_in_piece(to, length);
    channel->in.from += length;
    count_consumed(channel);
    if (UNLIKELY(owes_report(channel)))
        report(channel);
    return length;
}

static size_t receive(struct channel *base, struct cursor *to, enum channel_take take)
{
    if (base->arrived == base->consumed)
        return 0;

    struct sdp_channel *const channel = lock_channel(base);
    const size_t length = receive_locked(channel, to, take);

    lock_release(&channel->peer->lock);
    return length;
}

static __attribute__((flatten)) size_t poll_receive(struct channel *base, struct cursor *to)
{
    struct sdp_channel *const channel = sdp_channel_of(base);
    struct sdp_peer *const peer = channel->peer;

    lock_take(&peer->lock);
    poll_and_show(channel, peer, CHANNEL_IN);

    const size_t length =
        channel_has_only_copies(base) ? receive_locked(channel, to, CHANNEL_CONSUME) : 0;

    lock_release(&peer->lock);
    return length;
}

static void flush(struct channel *base)
{
    struct sdp_peer *const peer = lock_channel(base)->peer;

    transmit_flush(peer);
    base->holding = false;
    lock_release(&peer->lock);
}

static void fail(struct channel *base, enum reason reason)
{
    struct sdp_channel *const channel = lock_channel(base);
    struct sdp_peer *const peer = channel->peer;

    progress_poll(peer);
    intake_mail(channel);
    fate_end(channel, reason);
    transmit_closing(channel);
    show_all(channel);
    /* Nothing else stops what the card has begun. */
    if (is_awaiting_card(channel)) {
        progress_fail(peer, REASON_LINK_FAILED);
        show_all(channel);
    }
    lock_release(&peer->lock);
}

static void post(struct channel *base, const struct control_message *message)
{
    struct sdp_channel *const channel = lock_channel(base);
    struct sdp_peer *const peer = channel->peer;

    if (!pair_has_slot(&peer->pair) || sdp_credits(peer) <= KEEP_ALWAYS)
        progress_poll(peer);
    if (!channel->fate && !controls_add(&channel->controls_out, message))
        fate_end(channel, REASON_PROTOCOL);
    base->delivered = channel->was_delivered = false;
    if (!channel->fate) {
        lend_recall(channel, false);
        fetch_hurry(channel);
        channel->sending_over |= control_ends_payload(message->type);
        sdp_admit_output(channel);
        base->writable &= !channel->sending_over;
        sdp_owe(channel, 0);
        sdp_keep_active(channel);
    }
    transmit_closing(channel);
    ears_urge(peer);
    lock_release(&peer->lock);
}

/* Only those that progress() has seen: `arrived` might not yet cover a later one. */
static bool take_control(struct channel *base, struct control_message *message)
{
    struct sdp_channel *const channel = lock_channel(base);

    show_controls(channel);

    const bool has = base->has_control;

    if (has) {
        *message = *controls_next(&channel->controls_in);
        channel->controls_in.first++;
        show_controls(channel);
    }
    lock_release(&channel->peer->lock);
    return has;
}

/* One that cannot hear the completion channel itself needs the service thread to do so. */
static bool listen_locked(struct sdp_channel *channel, unsigned wants, uint32_t ear)
{
    struct sdp_peer *const peer = channel->peer;

    channel->base.may_reply = false;
    if (ear == EAR_SERVICE || ear == EAR_PULSE) {
        ears_watch(peer, !peer->failure);
        progress_arm(peer, ARMED_ALL);
        transmit_relief(peer);
    }

    const bool was_listening = ears_listen(channel, wants, ear);

    if (wants & CHANNEL_DELIVERY)
        transmit_flush(peer);
    return was_listening;
}

static bool listen_to(struct channel *base, unsigned wants, uint32_t ear)
{
    struct sdp_channel *const channel = lock_channel(base);
    const bool was_listening = listen_locked(channel, wants, ear);

    lock_release(&channel->peer->lock);
    return was_listening;
}

static void arm(struct channel *base, unsigned wants)
{
    struct sdp_channel *const channel = lock_channel(base);

    if (wants & CHANNEL_IN)
        listen_locked(channel, CHANNEL_IN, EAR_IDLER);
    if (wants & (CHANNEL_OUT | CHANNEL_DELIVERY))
        listen_locked(channel, wants & (CHANNEL_OUT | CHANNEL_DELIVERY), EAR_SERVICE);
    lock_release(&channel->peer->lock);
}

/* Unread bytes may stay for long, and are not worth a timer. */
static bool tidy(struct channel *base)
{
    struct sdp_channel *const channel = lock_channel(base);
    const bool is_released = channel->released >= channel->out.to && !channel->asked_window;

    if (is_released && channel->window > channel->first_window && channel->is_sendable) {
        growth_set_window(channel, channel->first_window);
        sdp_owe(channel, OWE_WINDOW);
        transmit_owed(channel->peer);
    }
    channel->is_refused = false;
    store_shrink(&channel->in);

    const bool is_tidy = lend_tidy(channel) && store_shrink(&channel->out) &&
                         channel->window == channel->first_window;

    lock_release(&channel->peer->lock);
    return is_tidy || !base->writable;
}

const struct channel_ops sdp_channel_ops = {
    .progress = progress,
    .send = write_send,
    .receive = receive,
    .poll_receive = poll_receive,
    .flush = flush,
    .post = post,
    .take_control = take_control,
    .arm = arm,
    .listen = listen_to,
    .tidy = tidy,
    .reclaim = offer_reclaim,
    .advertise = offer_open,
    .lend = write_lend,
    .withdraw = offer_withdraw,
    .fetch = fetch_open,
    .decline = fetch_decline,
    .fail = fail,
};
