/*
 * What happens by the clock, on the service thread: merged bytes leave, consumption is reported,
 * loans run out, and a dead link is found out. A link with nothing unsettled sets no timer.
 */
#include "link/service.h"
#include "sdp/session.h"

/* The period grows with the burst, so a long one wakes the service thread seldom. */
#define MERGE_PERIOD_MIN (250 * MICROSECOND)
#define MERGE_PERIOD_MAX (4 * MILLISECOND)

#define TICK (20 * MILLISECOND)
#define BUSY_TICK (40 * MILLISECOND)
#define SLOW_TICK (100 * MILLISECOND)
#define PROBE_AFTER (100 * MILLISECOND)
#define DEAD_AFTER (1300 * MILLISECOND)
#define LOAN_PATIENCE (200 * MILLISECOND)
#define RECALL_PATIENCE (1500 * MILLISECOND)

static void wake_at(const struct session *session, uint64_t when)
{
    if (session->link.task)
        service_wake_at(session->link.task, when);
}

void session_start_ticking(struct session *session)
{
    struct timers *const timers = &session->timers;

    timers->ticking = true;
    timers->last_tick = clock_now();
    timers->next_tick = timers->last_tick + TICK;
    wake_at(session, timers->next_tick);
}

void session_start_merging(struct session *session)
{
    struct timers *const timers = &session->timers;

    timers->merging = true;
    timers->merged = false;
    timers->merge_period = MERGE_PERIOD_MIN;
    timers->flush_at = clock_now() + MERGE_PERIOD_MIN;
    wake_at(session, timers->flush_at);
}

static void flush_merged(struct session *session, uint64_t now)
{
    struct timers *const timers = &session->timers;

    timers->merging = timers->merged;
    timers->merged = false;
    timers->merge_period = clock_earlier(2 * timers->merge_period, MERGE_PERIOD_MAX);
    timers->flush_at = now + timers->merge_period;
    session_flush(&session->link);
}

/* Whether this end waits for something that a dead link would never bring. */
static bool needs_answer(const struct session *session)
{
    const bool blocked = session->link.lent || (!session->link.writable && !session->sending_over);

    /*
     * Soft-iWARP sends its acceptance before it watches the socket, and overlooks a Hello that
     * comes in between until something follows it. The caller's probe is that something.
     */
    if (!session->greeted)
        return session->calls;
    return blocked || session->owed || session->probing || session->sink.loan ||
           mseq_after(session->mseq.vital, session->mseq.confirmed);
}

/* The peer's card answers probes and Reads, so a process that is slow or stopped still passes. */
static void watch_liveness(struct session *session, uint64_t elapsed)
{
    struct timers *const timers = &session->timers;
    const uint32_t answers = timers->answers + session->mseq.received;

    timers->silent_for += elapsed;
    if (answers != timers->seen_answers || !needs_answer(session))
        timers->silent_for = 0;
    timers->seen_answers = answers;
    if (timers->silent_for >= DEAD_AFTER)
        session_fail(session, REASON_LINK_FAILED);
    else if (timers->silent_for >= PROBE_AFTER && !session->probing && !session->sink.loan)
        session->owed |= OWE_PROBE;
}

/*
 * Only the peer's process knows how much of a loan it has read. If that process is stopped, the
 * one way to end a recalled loan is to end the link.
 */
static void watch_loan(struct session *session, uint64_t elapsed)
{
    struct timers *const timers = &session->timers;

    timers->loan_idle_for += elapsed;
    if (timers->loan_idle_for >= LOAN_PATIENCE)
        session_cancel_loan(session);
    if (session->recalled)
        timers->recalled_for += elapsed;
    if (timers->recalled_for >= RECALL_PATIENCE)
        session_fail(session, REASON_LINK_FAILED);
}

static void tick(struct session *session, uint64_t now)
{
    struct timers *const timers = &session->timers;
    const struct link *const link = &session->link;
    /* Time for which this process or its machine did not run is not held against the peer. */
    const uint64_t elapsed = clock_earlier(now - timers->last_tick, 2 * SLOW_TICK);
    const uint32_t counters =
        session->mseq.sent + session->mseq.received + (uint32_t)(link->sent + link->consumed);
    const bool active = counters != timers->seen;
    const bool sending = session->mseq.sent != timers->seen_sent;

    /* An end that sends only updates would leave it behind until the comparison wrapped. */
    if (!mseq_after(session->mseq.vital, session->mseq.confirmed))
        session->mseq.vital = session->mseq.confirmed;
    /* While messages are leaving, the report rides on the next one. */
    if (link->consumed != session->reported && !sending)
        session->owed |= OWE_REPORT;
    timers->seen = counters;
    timers->seen_sent = session->mseq.sent;
    watch_liveness(session, elapsed);
    if (link->lent)
        watch_loan(session, elapsed);
    timers->ticking = active || needs_answer(session) || link->consumed != session->reported;
    session_transmit(session);
    timers->last_tick = now;
    timers->next_tick = now + (sending                                         ? BUSY_TICK
                               : active || link->consumed != session->reported ? TICK
                                                                               : SLOW_TICK);
}

/*
 * A number that changes with anything that a sleeper may be waiting for. `writable` can fall, so it
 * has a bit to itself, where it cannot cancel a rise in the sum.
 */
static uint64_t outlook(const struct session *session)
{
    const struct link *const link = &session->link;
    const uint64_t rising = link->arrived + link->released + session->mseq.received +
                            session->mseq.confirmed + link->failure;

    return rising << 1 | link->writable;
}

bool session_tend(struct link *link, uint64_t now)
{
    struct session *const session = session_of(link);
    struct timers *const timers = &session->timers;
    const uint64_t before = outlook(session);

    session_progress(link, 0);
    if (timers->merging && now >= timers->flush_at)
        flush_merged(session, now);
    /* An early tick shares a wake-up that something else has caused. */
    if (timers->ticking && link->failure == REASON_NONE && now + TICK / 2 >= timers->next_tick) {
        session_relieve_peer(session);
        tick(session, now);
    }
    if (link->failure != REASON_NONE) {
        const bool news = session->cm.id != NULL;

        pair_destroy_queues(&session->pair);
        cm_close(&session->cm);
        return news;
    }
    if (timers->merging)
        wake_at(session, timers->flush_at);
    if (timers->ticking)
        wake_at(session, timers->next_tick);
    return outlook(session) != before;
}
