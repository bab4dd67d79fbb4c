#include "sdp/service/timers.h"

#include "config/config.h"
#include "sdp/ears.h"
#include "sdp/ops/fetch.h"
#include "sdp/ops/offer.h"
#include "sdp/progress.h"
#include "sdp/service/sizing.h"
#include "sdp/transmit.h"

/* The period grows with the burst, so a long one wakes the service thread seldom. */
#define MERGE_PERIOD_MAX (4 * MILLISECOND)

#define BUSY_TICK (40 * MILLISECOND)
#define SLOW_TICK (100 * MILLISECOND)
#define PROBE_AFTER (100 * MILLISECOND)

/*
 * If the service slept on the completion channel beside the program, each wake-up would cost two.
 * So it stays away while the program keeps coming back, and looks now and then whether it still
 * does: soon the first time, and less often after that.
 */
#define FIRST_LEASE (10 * MILLISECOND)
#define RENEWED_LEASE (40 * MILLISECOND)

/* A link crawls if every probe takes SDP_CRAWL_LAG, and so many round trips, for CRAWL_TIME. */
#define CRAWL_ROUND_TRIPS 8
#define CRAWL_TIME (1500 * MILLISECOND)

static void flush_merged(struct sdp_peer *peer, uint64_t now)
{
    struct merge_timer *const timer = &peer->merge;

    timer->running = timer->used;
    timer->used = false;
    timer->period = clock_earlier(2 * timer->period, MERGE_PERIOD_MAX);
    timer->flush_at = now + timer->period;
    transmit_flush(peer);
}

/* A process that has granted anything meanwhile is running, and gets the time again. */
static void review_spills(struct sdp_peer *peer)
{
    peer->spills.due = 0;
    if (peer->spills.limit == peer->mseq.limit) {
        peer->owed |= OWE_SPILL;
        transmit_owed(peer);
    } else if (peer->senders.first) {
        transmit_await_credits(peer);
    }
}

static void watch_adverts(struct sdp_peer *peer, uint64_t now)
{
    peer->advert_due = 0;
    LIST_EACH (node, &peer->active) {
        offer_watch(CONTAINER_OF(node, struct sdp_channel, active), now);
        fetch_watch(CONTAINER_OF(node, struct sdp_channel, active), now);
    }
    transmit_owed(peer);
}

/* Whether it waits for something that a dead link would never bring. */
static bool needs_answer(const struct sdp_channel *channel)
{
    if (channel->sink.transfer || sdp_source_is_ending(channel))
        return true;
    if (channel->fate)
        return sdp_is_unconfirmed(channel);
    return channel->offered || channel->awaits_sink_until ||
           (channel->is_sendable && !sdp_is_writable(channel)) || !sdp_is_delivered(channel);
}

/* A writer that has withdrawn its advert gives up on a reader that falls silent in mid-fetch. */
static bool has_news(const struct sdp_channel *channel)
{
    return !channel->fate &&
           (channel->in.from - channel->fetched != channel->reported || channel->sink.declines);
}

/* While a channel's messages are leaving, its report rides on the next one. */
static bool tick_channels(struct sdp_peer *peer, bool *has_reports)
{
    bool any_needs_answer = false;

    LIST_EACH (node, &peer->active) {
        struct sdp_channel *const channel = CONTAINER_OF(node, struct sdp_channel, active);
        const bool needs = needs_answer(channel);

        if (has_news(channel) && channel->vital <= peer->ticker.seen_sent)
            sdp_owe(channel, OWE_REPORT);
        if (!needs && !has_news(channel))
            list_remove(&peer->active, node);
        *has_reports |= has_news(channel);
        any_needs_answer |= needs;
    }
    return any_needs_answer;
}

/*
 * Soft-iWARP sends its acceptance before it watches the socket, and overlooks a Hello that comes in
 * between until something follows it. The caller's probe is that something.
 */
static bool peer_needs_answer(const struct sdp_peer *peer)
{
    if (!peer->greeted)
        return peer->calls;
    return peer->probe.is_out || peer->mseq.vital > peer->mseq.confirmed ||
           (peer->owed & (OWE_NOTES | OWE_PROBE));
}

/* On iWARP a Read that gets no answer keeps all later slots, so that no probe can follow it. */
static bool has_asked_in_vain(const struct sdp_peer *peer, uint64_t since)
{
    return peer->probe.is_out ? peer->probe.sent_at <= since : !pair_has_slot(&peer->pair);
}

/* The peer's card answers probes and Reads, so a process that is slow or stopped still passes. */
static void watch_liveness(struct sdp_peer *peer, bool needs, uint64_t now)
{
    struct ticker *const ticker = &peer->ticker;
    const uint64_t answers = ticker->answers + peer->mseq.received;
    const uint64_t timeout = settings.link_timeout_ms * MILLISECOND;

    /* Time for which this process or its machine did not run is not held against the peer. */
    if (now > ticker->last)
        ticker->silent_for += clock_earlier(now - ticker->last, 2 * SLOW_TICK);
    if (answers != ticker->seen_answers || !needs)
        ticker->silent_for = 0;
    ticker->seen_answers = answers;
    if (ticker->silent_for >= timeout && has_asked_in_vain(peer, now - timeout / 2))
        progress_fail(peer, REASON_LINK_FAILED);
    else if (ticker->silent_for >= clock_earlier(PROBE_AFTER, timeout / 2) && !peer->probe.is_out)
        peer->owed |= OWE_PROBE;
}

/* A probe waits behind all that was sent before it. One on a dead link shows no crawl. */
static void watch_pace(struct sdp_peer *peer, uint64_t now)
{
    struct crawl *const crawl = &peer->crawl;
    struct probe *const probe = &peer->probe;
    const uint64_t moved = peer->sizes.large_bytes + peer->fetched;
    const uint64_t lag = clock_later(probe->lag, probe->is_out ? now - probe->sent_at : 0);
    const bool is_loaded = moved != crawl->moved || (crawl->since && probe->is_out);
    /* The rate of a few small messages is the program's, and says nothing of the link's. */
    const bool is_pressed = is_loaded || (probe->is_out && peer->senders.first);

    if (is_loaded && !probe->is_out && now - probe->sent_at >= PROBE_AFTER)
        peer->owed |= OWE_PROBE;
    crawl->moved = moved;
    if (lag < clock_later(SDP_CRAWL_LAG, CRAWL_ROUND_TRIPS * probe->round_trip) || !is_pressed) {
        crawl->since = 0;
        peer->base.crawl_rate = 0;
    } else if (!crawl->since) {
        *crawl = (struct crawl){.moved = moved, .since = now, .moved_before = moved};
    } else if (now - crawl->since >= CRAWL_TIME && peer->ticker.silent_for < SDP_CRAWL_LAG) {
        peer->base.crawl_rate =
            1 + (moved - crawl->moved_before) * 1000 / ((now - crawl->since) / MILLISECOND);
    }
}

static void tick(struct sdp_peer *peer, uint64_t now)
{
    struct ticker *const ticker = &peer->ticker;
    const bool is_sending = peer->mseq.sent != ticker->seen_sent;
    const bool is_receiving = peer->mseq.received != ticker->seen_received;
    bool has_reports = false;
    const bool needs = tick_channels(peer, &has_reports) || peer_needs_answer(peer);

    watch_liveness(peer, needs, now);
    watch_pace(peer, now);
    ticker->seen_sent = peer->mseq.sent;
    ticker->seen_received = peer->mseq.received;
    ticker->running = needs || is_sending || is_receiving || peer->active.first;
    ticker->last = now;
    ticker->next = now + (is_sending                    ? BUSY_TICK
                          : is_receiving || has_reports ? SDP_TICK
                                                        : SLOW_TICK);
    peer->sizes.full_messages -= peer->sizes.full_messages > 0;
    transmit_owed(peer);
}

static void run_timers(struct sdp_peer *peer, uint64_t now)
{
    if (peer->merge.running && now >= peer->merge.flush_at)
        flush_merged(peer, now);
    if (peer->spills.due && now >= peer->spills.due)
        review_spills(peer);
    if (peer->advert_due && now >= peer->advert_due)
        watch_adverts(peer, now);
    if (peer->trim_due && now >= peer->trim_due)
        peer->trim_due =
            cache_trim(&peer->pins.cache, now - SDP_CACHE_IDLE) ? now + SDP_CACHE_IDLE : 0;
    if (peer->mseq.received != peer->ticker.seen_received || peer_needs_answer(peer))
        sdp_keep_ticking(peer);
    /* An early tick shares a wake-up that something else has caused. */
    if (peer->ticker.running && now + SDP_TICK / 2 >= peer->ticker.next)
        tick(peer, now);
}

static void set_timers(struct sdp_peer *peer)
{
    const uint64_t times[] = {peer->merge.running ? peer->merge.flush_at : 0,
                              peer->spills.due,
                              peer->advert_due,
                              peer->trim_due,
                              peer->ticker.running ? peer->ticker.next : 0,
                              peer->attendance.lease_until};

    for (size_t i = 0; i < COUNT_OF(times); i++)
        if (times[i] != 0)
            service_wake_at(&peer->task, times[i]);
}

/* Whether the program's threads can be left to hear the completion channel for now. */
static bool renew_lease(struct attendance *attendance, uint64_t now)
{
    const bool may_stay_away = attendance->dependants == 0 && now >= attendance->urgent_until &&
                               !attendance->is_watched_closely;

    if (may_stay_away && now >= attendance->lease_until && attendance->program_has_armed) {
        attendance->program_has_armed = false;
        attendance->lease_until = now + (attendance->lease_until ? RENEWED_LEASE : FIRST_LEASE);
    }
    if (!may_stay_away || now >= attendance->lease_until)
        attendance->lease_until = 0;
    return attendance->lease_until != 0;
}

/* While messages flow, the ticks find those that nobody is waiting for. */
static void listen_to_queue(struct sdp_peer *peer, uint64_t now)
{
    struct attendance *const attendance = &peer->attendance;

    attendance->is_watched_closely = transmit_has_backlog(peer) && !attendance->was_polled;
    attendance->was_polled = false;
    ears_watch(peer, !renew_lease(attendance, now));
    if (attendance->dependants || attendance->armed_lanes || attendance->is_watched_closely ||
        (attendance->is_watched && (!peer->ticker.running || !peer->greeted)))
        progress_arm(peer, ARMED_ALL);
    else if (attendance->is_watched)
        progress_arm(peer, ARMED_SOLICITED);
}

void timers_run(struct sdp_peer *peer, uint64_t now)
{
    lock_take(&peer->lock);
    if (peer->attendance.is_watched)
        pair_drain(&peer->pair);
    peer->attendance.is_watched_closely = false;
    progress_poll(peer);
    if (!peer->failure) {
        transmit_owed(peer);
        transmit_relief(peer);
        run_timers(peer, now);
    }
    if (!peer->failure)
        sizing_tend(peer, now);
    if (!peer->failure)
        listen_to_queue(peer, now);
    if (peer->failure)
        ears_watch(peer, false);
    else
        set_timers(peer);
    lock_release(&peer->lock);
}
