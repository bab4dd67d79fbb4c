/* Making messages out of chunks, and posting them. With the peer locked. */
#pragma once

#include "sdp/state.h"

/*
 * Makes sure that the draft has room for a chunk with a body of `body` bytes. False if that needs a
 * new message, and there is no slot, or it would leave fewer than `keep` credits.
 */
bool draft_fit(struct sdp_peer *peer, enum mid mid, size_t body, unsigned keep);

/* After draft_fit(). Returns where the body goes. */
void *draft_add(struct sdp_peer *peer, enum mid mid, __be16 channel, size_t body);

/* Both of those, for a chunk of a channel's that names `offset`. NULL if it cannot go. */
struct chunk *draft_add_for(struct sdp_channel *channel, enum mid mid, uint64_t offset,
                            const void *body, size_t length);

/* The same for a SrcAvail, which must be able to go. It may bring the first of the bytes along. */
void draft_add_advert(struct sdp_channel *channel, uint64_t offset, struct iovec bytes,
                      uint32_t key, uint8_t flags, bool brings_byte);

/* As draft_add(), for up to `*length` bytes of payload, and a report. It lowers `*length` to what
 * fits. */
char *draft_add_data(struct sdp_channel *channel, size_t *length);

/* Puts the draft, if there is one, in the pair's batch. Any other request must come after this. */
void draft_close(struct sdp_peer *peer);

/* Posts the batch. A refusal makes the next progress() fail the peer. */
static inline void draft_ring(struct sdp_peer *peer)
{
    if (peer->pair.batch && UNLIKELY(!pair_ring(&peer->pair)))
        service_wake(&peer->task);
}

static inline size_t draft_room(const struct sdp_peer *peer)
{
    return peer->draft.capacity - peer->draft.length;
}

static HOT_INLINE void draft_write_bsdh(struct sdp_peer *peer, struct bsdh *bsdh, uint8_t mid,
                                        size_t length)
{
    const uint64_t granted = sdp_grantable(peer);
    const uint64_t received = peer->mseq.received;

    peer->mseq.granted = granted;
    bsdh->mid = mid;
    bsdh->flags = 0;
    bsdh->bufs = htobe16((uint16_t)(granted - received));
    bsdh->length = htobe32((uint32_t)length);
    bsdh->mseq = htobe32((uint32_t)peer->mseq.sent);
    bsdh->mseq_ack = htobe32((uint32_t)received);
}

/* Fetched bytes are reported by RdmaRdCompl alone. */
static HOT_INLINE void draft_report(struct sdp_channel *channel, struct chunk *chunk)
{
    channel->reported = channel->in.from - channel->fetched;
    chunk->consumed = htobe32((uint32_t)channel->reported);
}
