/* The other end's adverts that have yet to be fetched. They cover one run of a channel's bytes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define ADVERTS_MAX 4

/* Memory at the other end, which holds a channel's bytes from `offset` to `end`, or is to. */
struct extent {
    uint64_t offset;
    uint64_t end;
    uint64_t address;
    uint32_t key;
};

struct adverts {
    unsigned count;
    bool are_lent; /* from the writer's shelf, so its call has returned */
    bool may_pipe; /* lent, and none of the run comes from a file */
    uint64_t end;  /* 0 if there is none */
    struct extent each[ADVERTS_MAX];
};

/* False if there is no room. */
static inline bool adverts_add(struct adverts *adverts, const struct extent *next)
{
    struct extent *const last = adverts->count > 0 ? &adverts->each[adverts->count - 1] : NULL;

    if (last && last->key == next->key &&
        last->address + (last->end - last->offset) == next->address)
        last->end = next->end;
    else if (adverts->count < ADVERTS_MAX)
        adverts->each[adverts->count++] = *next;
    else
        return false;
    adverts->end = next->end;
    return true;
}

static inline void adverts_clear(struct adverts *adverts)
{
    adverts->count = 0;
    adverts->end = 0;
}

/* All bytes below `offset` have come. */
static inline void adverts_pass(struct adverts *adverts, uint64_t offset)
{
    if (adverts->count > 0 && adverts->each[0].end <= offset)
        memmove(adverts->each, adverts->each + 1, --adverts->count * sizeof *adverts->each);
    if (adverts->count == 0)
        adverts_clear(adverts);
}
