#include "sdp/draft.h"

/* Slots come free in steps of this many, which bulk must not have to wait for. */
#define SIGNAL_LARGE_EVERY 4

static size_t far_size(struct sdp_peer *peer, uint64_t mseq)
{
    struct sizes *const sizes = &peer->sizes;

    if ((peer->owed & OWE_FILLERS) && mseq >= sizes->far_from) {
        sizes->far = sizes->far_next;
        peer->owed &= ~(unsigned)OWE_FILLERS;
    }
    return sizes->far;
}

static void begin(struct sdp_peer *peer)
{
    const unsigned slot = pair_next_slot(&peer->pair);

    peer->spills.is_announced |= sdp_credits(peer) <= KEEP_ALWAYS;
    peer->mseq.sent++;
    peer->draft = (struct draft){
        .start = outbox_take(&peer->outbox, slot),
        .length = sizeof(struct bsdh),
        .capacity = min_size(peer->outbox.banks.now.size, far_size(peer, peer->mseq.sent)),
        .loan = &peer->outbox.loans[slot]};
}

/* The messages that leave this end short of credits wake the other end's service thread. */
void draft_close(struct sdp_peer *peer)
{
    struct draft *const draft = &peer->draft;
    struct bsdh *const bsdh = (struct bsdh *)draft->start;
    struct pair *const pair = &peer->pair;

    if (!bsdh)
        return;
    draft_write_bsdh(peer, bsdh, ((const struct chunk *)(bsdh + 1))->mid, draft->length);
    bsdh->flags = peer->spills.is_announced ? BSDH_SPILLING : 0;
    pair_extend_batch(pair);
    pair_add_send(pair, bsdh, draft->length, peer->outbox.banks.now.key, peer->mseq.sent);
    if (draft->is_solicited || sdp_credits(peer) <= CREDITS_LOW)
        pair_solicit_latest(pair);
    if (draft->length > BUFFER_LEAST) {
        peer->sizes.large_bytes += draft->length;
        if (pair->posted - pair->signalled >= SIGNAL_LARGE_EVERY)
            pair_signal_latest(pair, peer->mseq.sent);
    }
    *draft = (struct draft){0};
    peer->owed &= ~(unsigned)(OWE_DRAFT | OWE_UPDATE);
    peer->owed |= peer->spills.is_announced ? OWE_UPDATE : 0;
}

/* While credits are plenty a message has chunks of one kind, so that a capture shows each kind. */
bool draft_fit(struct sdp_peer *peer, enum mid mid, size_t body, unsigned keep)
{
    if (draft_room(peer) >= sizeof(struct chunk) + body &&
        (peer->draft.last->mid == mid || sdp_credits(peer) <= CREDITS_LOW))
        return true;
    draft_close(peer);
    if (sdp_credits(peer) <= keep || !pair_has_slot(&peer->pair))
        return false;
    begin(peer);
    return true;
}

void *draft_add(struct sdp_peer *peer, enum mid mid, __be16 channel, size_t body)
{
    struct draft *const draft = &peer->draft;

    draft->last = (struct chunk *)(draft->start + draft->length);
    *draft->last =
        (struct chunk){.mid = (uint8_t)mid, .channel = channel, .length = htobe32((uint32_t)body)};
    draft->length += sizeof *draft->last + body;
    draft->hold = DRAFT_DUE;
    draft->is_solicited |= mid != MID_DATA || body == 0;
    return draft->last + 1;
}

struct chunk *draft_add_for(struct sdp_channel *channel, enum mid mid, uint64_t offset,
                            const void *body, size_t length)
{
    struct sdp_peer *const peer = channel->peer;

    if (!draft_fit(peer, mid, length, KEEP_ALWAYS))
        return NULL;

    void *const at = draft_add(peer, mid, channel->far_number, length);

    if (length > 0)
        memcpy(at, body, length);
    peer->draft.last->consumed = htobe32((uint32_t)offset);
    channel->vital = peer->mseq.sent;
    return peer->draft.last;
}

void draft_add_advert(struct sdp_channel *channel, uint64_t offset, struct iovec bytes,
                      uint32_t key, uint8_t flags, bool brings_byte)
{
    const struct WIRE {
        struct avail avail;
        char first;
    } body = {{htobe32((uint32_t)bytes.iov_len), htobe32(key), htobe64((uintptr_t)bytes.iov_base)},
              *(const char *)bytes.iov_base};

    draft_add_for(channel, MID_SRC_AVAIL, offset, &body, sizeof body.avail + brings_byte)->flags =
        flags;
}

char *draft_add_data(struct sdp_channel *channel, size_t *length)
{
    struct sdp_peer *const peer = channel->peer;
    struct draft *const draft = &peer->draft;
    const bool was_solicited = draft->is_solicited;

    if (!draft->last || draft->last->mid != MID_DATA || draft->last->channel != channel->far_number)
        draft_add(peer, MID_DATA, channel->far_number, 0);

    char *const at = draft->start + draft->length;

    *length = min_size(*length, draft_room(peer));
    draft->last->length = htobe32(be32toh(draft->last->length) + (uint32_t)*length);
    draft->length += *length;
    draft->hold = DRAFT_DUE;
    draft->is_solicited = was_solicited || *length == 0;
    draft_report(channel, draft->last);
    channel->owed &= ~(unsigned)OWE_REPORT;
    return at;
}
