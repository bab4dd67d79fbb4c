#include "zcopy/source.h"

/* The peer reads one piece while the next is being registered. A cached buffer needs no pieces. */
size_t source_next_piece(const struct source *source, size_t offered, size_t left)
{
    const size_t piece = ZCOPY_MOST / ADVERTS_MAX;

    left = min_size(left, ZCOPY_MOST - offered);
    if (source->count == ADVERTS_MAX)
        return 0;
    return source->was_cached || left < piece + piece / 2 ? left : piece;
}

static bool is_writing(const struct source *source, const struct pair *pair)
{
    return source->is_write && !pair_has_completed(pair, source->written_at);
}

/* Invalidations complete in order, so the last is the one to wait for. */
bool source_is_waiting(const struct source *source, const struct pair *pair)
{
    bool is_waiting = is_writing(source, pair);

    for (unsigned i = 0; i < source->count; i++)
        is_waiting |= pin_is_waiting(&source->pins[i], pair);
    return is_waiting;
}

bool source_revoke(struct source *source, struct pair *pair, uint64_t cookie)
{
    bool is_done = !is_writing(source, pair);

    for (unsigned i = 0; i < source->count; i++)
        is_done &= pin_revoke(&source->pins[i], pair, cookie);
    return is_done;
}

bool source_is_in_use(const struct source *source, const struct pair *pair, uint64_t confirmed)
{
    bool is_in_use = is_writing(source, pair);

    for (const struct pin *pin = source->pins; pin < source->pins + source->count; pin++)
        is_in_use |=
            pin->window && (pin->is_revoked ? pin_is_waiting(pin, pair) : confirmed < source->mseq);
    return is_in_use;
}

void source_close(struct source *source, struct cost *cost)
{
    for (unsigned i = 0; i < source->count; i++) {
        pin_revoke_now(&source->pins[i]);
        pin_give(&source->pins[i], cost);
    }
    source->count = 0;
}
