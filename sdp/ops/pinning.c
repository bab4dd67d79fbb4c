#include "sdp/ops/pinning.h"

#include "sdp/draft.h"

bool pinning_take(struct sdp_channel *channel, struct pin *pin, struct iovec bytes,
                  enum access access, bool (*is_possible)(const struct sdp_channel *channel))
{
    struct sdp_peer *const peer = channel->peer;
    const bool writes = access == ACCESS_SOURCE || access == ACCESS_OWN;
    struct cost *const cost = writes ? &channel->write_cost : &channel->read_cost;

    lock_release(&peer->lock);

    const bool is_pinned = pin_take(pin, &peer->pins, bytes, access, cost);

    lock_take(&peer->lock);
    if (writes)
        channel->source.was_cached = pin->was_cached;
    sdp_keep_trimming(peer);
    draft_close(peer);
    if (is_pinned && is_possible(channel) && pin_expose(pin, &peer->pair))
        return true;
    pin_give(pin, cost);
    return false;
}
