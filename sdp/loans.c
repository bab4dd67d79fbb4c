/*
 * Zero copy in SDP's Combined mode. There is one advert at a time in each direction, and it gets
 * exactly one last answer: the RdmaRdCompl that covers its end, or a SendSm.
 */
#include "sdp/session.h"

/* A reader registers its buffer for an eighth of what it would lend, but not for less. */
#define FETCH_SHARE 8

/* Sends what must precede an advert, and says whether the advert itself could go now. */
static bool make_way(struct session *session)
{
    if (session->outbox.held > 0)
        session->owed |= OWE_HELD_NOW;
    session_transmit(session);
    return session->link.failure == REASON_NONE && session->outbox.held == 0 &&
           session_room(session) > 0 && pair_has_slot(&session->pair);
}

bool session_lend(struct link *link, struct loan *loan)
{
    struct session *const session = session_of(link);
    const bool crossing = link->advertised > 0 && !session->sink.loan;

    if (loan->length < link->lend_threshold || link->sent < session->source.shy_until || crossing ||
        !make_way(session) || !source_open(&session->source, &session->pair, loan, link->sent))
        return false;
    link->lent = loan;
    link->lent_from = link->sent;
    link->sent++;
    loan->done = 1;
    session->cancelled = false;
    session->recalled = false;
    session->timers.loan_idle_for = 0;
    session->timers.recalled_for = 0;
    session_keep_ticking(session);
    session_send_advert(session, loan, session->source.region->rkey);
    return true;
}

static void end_loan(struct session *session)
{
    source_close(&session->source, session->link.lent, session->link.sent);
    session->link.lent = NULL;
    session->owed &= ~(unsigned)OWE_CANCEL;
}

void session_cancel_loan(struct session *session)
{
    if (session->link.lent && !session->cancelled) {
        session->cancelled = true;
        session->owed |= OWE_CANCEL;
    }
}

void session_recall(struct link *link)
{
    struct session *const session = session_of(link);

    session->recalled = true;
    session_cancel_loan(session);
    session_transmit(session);
}

/* The peer fetches only after it has consumed all earlier bytes, so this releases them too. */
bool session_rd_compl(struct session *session, uint32_t length)
{
    struct link *const link = &session->link;
    struct loan *const loan = link->lent;

    if (session->reclaimed)
        return true;
    if (!loan || length == 0 || length > loan->length - loan->done)
        return false;
    loan->done += length;
    link->sent += length;
    link->released = link->sent;
    session->outbox.transmitted = link->sent;
    session->timers.loan_idle_for = 0;
    if (loan->done == loan->length)
        end_loan(session);
    return true;
}

bool session_send_sm(struct session *session)
{
    if (!session->link.lent)
        return session->reclaimed;
    end_loan(session);
    return true;
}

void session_reclaim(struct link *link, uint64_t from, char *end)
{
    struct session *const session = session_of(link);
    struct loan *const loan = link->lent;
    const uint64_t extent = link_extent(link);

    if (end && from < link->sent)
        outbox_copy(&session->outbox, from, link->sent - from, end - (extent - from));
    if (loan) {
        const size_t lent = extent - (from > link->sent ? from : link->sent);

        if (end)
            memcpy(end - lent, loan->base + loan->length - lent, lent);
        session_cancel_loan(session);

        const unsigned cancel = session->owed & OWE_CANCEL;

        loan->done = loan->length;
        link->sent = extent;
        end_loan(session);
        session->owed |= cancel;
    }
    session->reclaimed = true;
    session->sending_over = true;
    session_flush(link);
}

static void drop_advert(struct session *session)
{
    if (session->link.advertised > 0)
        session->owed |= OWE_SEND_SM;
    session->link.advertised = 0;
}

bool session_src_avail(struct session *session, const struct src_avail_header *header,
                       size_t inline_length)
{
    session->link.advertised = be32toh(header->length) - inline_length;
    session->sink.address = be64toh(header->address) + inline_length;
    session->sink.key = be32toh(header->key);
    session->advert_withdrawn = false;
    /* Both programs may be blocked in a write, and then neither would fetch. */
    session_cancel_loan(session);
    return true;
}

void session_src_avail_cancel(struct session *session)
{
    if (session->sink.loan)
        session->advert_withdrawn = true;
    else
        drop_advert(session);
}

void session_decline(struct link *link)
{
    struct session *const session = session_of(link);

    session_src_avail_cancel(session);
    session_keep_ticking(session);
    session_transmit(session);
}

bool session_fetch(struct link *link, struct loan *loan)
{
    struct session *const session = session_of(link);
    const bool pays =
        link->lend_threshold != SIZE_MAX && loan->length > 0 &&
        loan->length >= min_size(link->advertised, link->lend_threshold / FETCH_SHARE);

    if (link->advertised == 0 || session->sink.loan)
        return false;
    if (!pays || link->arrived != link->consumed ||
        !sink_open(&session->sink, &session->pair, loan, link->advertised)) {
        session_decline(link);
        return false;
    }
    session->burst = 0;
    session_keep_ticking(session);
    sink_advance(&session->sink, &session->pair);
    session_transmit(session);
    return true;
}

/* The writer hears first, so that both ends deregister at once. */
void session_advance_fetch(struct session *session)
{
    struct link *const link = &session->link;

    if (!sink_advance(&session->sink, &session->pair))
        return;

    struct sink filled = session->sink;
    const size_t length = filled.loan->length;

    session->sink.loan = NULL;
    session->sink.address += length;
    link->arrived += length;
    link->consumed += length;
    link->advertised -= length;
    session->fetched += length;
    session->owed |= OWE_RD_COMPL;
    if (session->advert_withdrawn)
        drop_advert(session);
    session_show_notes(session);
    session_transmit(session);
    sink_close(&filled, true);
}
