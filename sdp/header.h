/* Writes and checks the fields that carry sequence numbers, credits and consumption. */
#pragma once

#include "sdp/session.h"

static inline union header *next_header(struct session *session)
{
    return &session->stationery->slots[pair_next_slot(&session->pair)].header;
}

/* The last MSeq that there is a buffer for. The peer's Hello, whose MSeq is 0, takes one too. */
static inline uint32_t grantable(const struct session *session)
{
    return session->inbox.reposted + INBOX_BUFFERS - 1;
}

/* Returns the message's MSeq. */
static HOT_INLINE uint32_t write_bsdh(struct session *session, struct bsdh *bsdh, enum mid mid,
                                      size_t length)
{
    const uint32_t granted = grantable(session);
    const uint32_t received = session->mseq.received;
    const uint32_t mseq = ++session->mseq.sent;

    session->mseq.granted = granted;
    bsdh->mid = (uint8_t)mid;
    bsdh->flags = 0;
    bsdh->bufs = htobe16((uint16_t)(granted - received));
    bsdh->length = htobe32((uint32_t)length);
    bsdh->mseq = htobe32(mseq);
    bsdh->mseq_ack = htobe32(received);
    return mseq;
}

static inline void confirm(struct session *session, uint32_t mseq)
{
    if (mseq_after(mseq, session->mseq.confirmed))
        session->mseq.confirmed = mseq;
}

/* The peer can neither skip a message, acknowledge one that was not sent, nor take credits back. */
static HOT_INLINE bool take_bsdh(struct session *session, const struct bsdh *bsdh, size_t length)
{
    struct sequence *const mseq = &session->mseq;
    const uint32_t acknowledged = be32toh(bsdh->mseq_ack);
    const uint32_t limit = acknowledged + be16toh(bsdh->bufs);

    if (UNLIKELY(be32toh(bsdh->length) != length || bsdh->flags != 0 ||
                 be32toh(bsdh->mseq) != mseq->received + 1 || mseq->received == mseq->granted ||
                 mseq->sent - acknowledged > UINT16_MAX || limit - mseq->limit > UINT16_MAX))
        return false;
    mseq->received++;
    mseq->limit = limit;
    confirm(session, acknowledged);
    return true;
}

static HOT_INLINE bool take_consumed(struct session *session, const struct data_header *header)
{
    struct link *const link = &session->link;
    const uint32_t newly = be32toh(header->consumed) - (uint32_t)link->released;

    /* reclaim() may have counted a loan as sent, so the peer's figures no longer fit ours. */
    if (UNLIKELY(session->reclaimed))
        return true;
    if (UNLIKELY(newly > session->outbox.transmitted - link->released))
        return false;
    link->released += newly;
    return true;
}

/* The header of a message that has brought payload and nothing else, or NULL. */
static HOT_INLINE const struct data_header *payload_header(const struct session *session,
                                                           const struct ibv_wc *completion)
{
    if (completion->status != IBV_WC_SUCCESS || work_kind(completion->wr_id) != WORK_RECEIVE ||
        completion->byte_len <= sizeof(struct data_header))
        return NULL;

    const struct data_header *const header =
        (const void *)inbox_buffer(&session->inbox, work_cookie(completion->wr_id));

    return header->bsdh.mid == MID_DATA ? header : NULL;
}
