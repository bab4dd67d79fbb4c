/* Everything that arrives. Each message is checked before anything in it is used. */
#include "sdp/header.h"

static bool take_hello(struct session *session, const struct bsdh *bsdh, size_t length)
{
    const struct hello *const hello = (const struct hello *)(bsdh + 1);
    const size_t size = session->calls ? HELLO_ACK_SIZE : sizeof *hello;
    const uint32_t bufs = be16toh(bsdh->bufs);

    if (length < sizeof *bsdh + size || be32toh(bsdh->length) != length ||
        bsdh->mid != (session->calls ? MID_HELLO_ACK : MID_HELLO) || bsdh->mseq != 0 ||
        bsdh->mseq_ack != 0 || hello->version >> 4 != SDP_VERSION >> 4 || hello->max_adverts == 0 ||
        bufs < CREDITS_FIRST_MIN)
        return false;
    session->greeted = true;
    session->mseq.limit = session->calls ? bufs : bufs - 1;
    if (!session->calls)
        session->owed |= OWE_HELLO;
    return true;
}

static bool expects_payload(const struct session *session)
{
    return !session->link.advertised && !session->peer_done &&
           !(session->owed & (OWE_RD_COMPL | OWE_SEND_SM));
}

static HOT_INLINE bool take_payload(struct session *session, uint32_t buffer, const char *at,
                                    size_t length)
{
    struct link *const link = &session->link;

    if (UNLIKELY(link->arrived + length - link->consumed > session->window))
        return false;
    inbox_keep(&session->inbox, buffer, at, length);
    link->arrived += length;
    return true;
}

static HOT_INLINE bool take_data(struct session *session, uint32_t buffer,
                                 const struct data_header *header, size_t length)
{
    if (!take_consumed(session, header))
        return false;
    if (length > sizeof *header)
        return take_payload(session, buffer, (const char *)(header + 1), length - sizeof *header);
    inbox_repost(&session->inbox, buffer);
    return true;
}

static bool take_src_avail(struct session *session, uint32_t buffer,
                           const struct src_avail_header *header, size_t length)
{
    const size_t payload = length - sizeof *header;

    return length > sizeof *header && expects_payload(session) &&
           be32toh(header->length) > payload &&
           take_payload(session, buffer, (const char *)(header + 1), payload) &&
           session_src_avail(session, header, payload);
}

static bool take_control(struct session *session, const union header *header, size_t length)
{
    const size_t body = length - sizeof header->bsdh;

    switch (header->bsdh.mid) {
    case MID_NOTES:
    case MID_DISCONN:
        return session_notes_arrived(session, header->bsdh.mid, (const char *)(&header->bsdh + 1),
                                     body);
    case MID_RDMA_RD_COMPL:
        return length == sizeof header->rd_compl &&
               session_rd_compl(session, be32toh(header->rd_compl.length));
    case MID_SEND_SM:
        return body == 0 && session_send_sm(session);
    case MID_SRC_AVAIL_CANCEL:
        if (body == 0)
            session_src_avail_cancel(session);
        return body == 0;
    default:
        return false;
    }
}

static bool take_message(struct session *session, uint32_t buffer, size_t length)
{
    const union header *const header = (const void *)inbox_buffer(&session->inbox, buffer);
    bool valid;

    if (length < sizeof header->bsdh)
        return false;
    if (!session->greeted)
        valid = take_hello(session, &header->bsdh, length);
    else if (!take_bsdh(session, &header->bsdh, length))
        return false;
    else if (header->bsdh.mid == MID_DATA)
        return length >= sizeof header->data &&
               (length == sizeof header->data || expects_payload(session)) &&
               take_data(session, buffer, &header->data, length);
    else if (header->bsdh.mid == MID_SRC_AVAIL)
        return take_src_avail(session, buffer, &header->src_avail, length);
    else
        valid = take_control(session, header, length);
    inbox_repost(&session->inbox, buffer);
    return valid;
}

/* On iWARP a Send is complete once TCP has it, which says nothing of the peer. */
static void take_own_completion(struct session *session, uint64_t id)
{
    const enum work work = work_kind(id);

    pair_note_completion(&session->pair, id);
    if (work == WORK_SEND && session->pair.iwarp)
        return;
    session->timers.answers++;
    if (work == WORK_FETCH) {
        session->sink.reads--;
        return;
    }
    if (work == WORK_PROBE)
        session->probing = false;
    confirm(session, work_cookie(id));
}

/* A message that is too long for its buffer is the only failed receive that the peer causes. */
static enum reason reason_of(const struct ibv_wc *completion)
{
    return work_kind(completion->wr_id) == WORK_RECEIVE && completion->status == IBV_WC_LOC_LEN_ERR
               ? REASON_PROTOCOL
               : REASON_LINK_FAILED;
}

/* Goes on past a failed request, since good messages may lie behind it in the queue. */
static enum reason take_completions(struct session *session, struct ibv_wc *completions, int count)
{
    enum reason reason = REASON_NONE;

    for (;;) {
        for (const struct ibv_wc *next = completions; next < completions + count; next++) {
            if (UNLIKELY(next->status != IBV_WC_SUCCESS)) {
                if (reason != REASON_PROTOCOL)
                    reason = reason_of(next);
            } else if (work_kind(next->wr_id) != WORK_RECEIVE) {
                take_own_completion(session, next->wr_id);
            } else if (!take_message(session, work_cookie(next->wr_id), next->byte_len)) {
                return REASON_PROTOCOL;
            }
        }
        if (LIKELY(count < POLL_BATCH))
            return reason;
        count = pair_poll(&session->pair, completions, POLL_BATCH);
    }
}

enum reason session_take_in(struct session *session)
{
    struct ibv_wc completions[POLL_BATCH];

    return take_completions(session, completions,
                            pair_poll(&session->pair, completions, POLL_BATCH));
}

/* Asks the peer's card, unless a completion that is on its way will tell. */
static void chase_delivery(struct session *session)
{
    struct link *const link = &session->link;
    const struct pair *const pair = &session->pair;

    if (session->outbox.held > 0) {
        session->owed |= OWE_HELD_NOW;
        session_transmit(session);
    }
    if (link->failure != REASON_NONE)
        return;
    if (!mseq_after(session->mseq.vital, session->mseq.confirmed) || session->probing ||
        (!pair->iwarp && pair_awaits_completion(pair)))
        return;
    session->owed |= OWE_PROBE;
    session_keep_ticking(session);
    session_transmit(session);
}

static OUT_OF_LINE void settle(struct session *session, unsigned wants, enum reason reason)
{
    if (reason == REASON_NONE && (session->pair.faulty || atomic_load(&session->broken)))
        reason = REASON_LINK_FAILED;
    if (reason != REASON_NONE) {
        session_fail(session, reason);
        return;
    }
    if (session->sink.loan)
        session_advance_fetch(session);
    session_transmit(session);
    if (wants & LINK_DELIVERY)
        chase_delivery(session);
    if ((wants & LINK_UNATTENDED) && session->link.failure == REASON_NONE)
        session_relieve_peer(session);
}

void session_take_polled(struct session *session, unsigned wants, struct ibv_wc *completions,
                         int count)
{
    const enum reason reason = take_completions(session, completions, count);

    session_keep_ticking(session);
    settle(session, wants, reason);
}

/* The usual case of session_take_polled(): one Data message, on a link with nothing else to do. */
static inline bool take_lone_data(struct session *session, const struct ibv_wc *completion,
                                  unsigned wants)
{
    const struct data_header *const header = payload_header(session, completion);
    const size_t length = completion->byte_len;

    if (!header || !session->calm)
        return false;
    if (UNLIKELY(!take_bsdh(session, &header->bsdh, length) ||
                 !take_data(session, work_cookie(completion->wr_id), header, length)))
        settle(session, wants, REASON_PROTOCOL);
    else if (UNLIKELY(session_peer_credits(session) <= CREDITS_LOW || wants > (LINK_IN | LINK_OUT)))
        settle(session, wants, REASON_NONE);
    return true;
}

void session_progress(struct link *link, unsigned wants)
{
    struct session *const session = session_of(link);
    struct ibv_wc completions[POLL_BATCH];

    if (UNLIKELY(link->failure != REASON_NONE))
        return;

    const int count = pair_poll(&session->pair, completions, POLL_BATCH);

    if (count == 1 && take_lone_data(session, completions, wants))
        return;
    if (count > 0)
        session_take_polled(session, wants, completions, count);
    else if (UNLIKELY(wants > (LINK_IN | LINK_OUT) || session->pair.faulty ||
                      atomic_load_explicit(&session->broken, memory_order_relaxed)))
        settle(session, wants, REASON_NONE);
}

size_t session_after_consuming(struct session *session, size_t length)
{
    const struct link *const link = &session->link;

    session_keep_ticking(session);
    /* After a DisConn the writer waits to hear that it has nothing left to keep. */
    if (link->consumed - session->reported >= session->window / 4 ||
        (session->peer_done && link->consumed == link->arrived))
        session->owed |= OWE_REPORT;
    if (session->owed || session_peer_credits(session) <= CREDITS_LOW)
        session_transmit(session);
    return length;
}

size_t session_receive_any(struct session *session, struct cursor *to, enum link_take take)
{
    struct link *const link = &session->link;
    const size_t length = min_size(to->left, link->arrived - link->consumed);

    inbox_take(&session->inbox, to, length, take);
    if (take == LINK_PEEK || length == 0)
        return length;
    link->consumed += length;
    session->burst = 0;
    return session_after_consuming(session, length);
}
