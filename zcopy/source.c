#include "zcopy/source.h"

/* A reader that never fetches costs one advert in 64. */
#define MISSES_MAX 6

static void back_off(struct source *source, uint64_t offset, size_t left)
{
    source->shy_until = offset + ((uint64_t)left << source->misses);
    if (source->misses < MISSES_MAX)
        source->misses++;
}

bool source_open(struct source *source, struct pair *pair, struct loan *loan, uint64_t offset)
{
    const size_t length = min_size(loan->length, ZCOPY_ADVERT_MAX);

    if (offset < source->shy_until)
        return false;
    source->region = pair_register(pair, loan->base, length, ACCESS_SOURCE);
    if (!source->region) {
        back_off(source, offset, length);
        return false;
    }
    loan->length = length;
    loan->done = 0;
    loan->open = true;
    return true;
}

void source_close(struct source *source, struct loan *loan, uint64_t offset)
{
    pair_deregister(source->region);
    source->region = NULL;
    loan->open = false;
    if (loan->done > loan->length / 2)
        source->misses = 0;
    else
        back_off(source, offset, loan->length - loan->done);
}
