/* The writer's side of zero copy: a program's buffer that the peer may read, and when to offer one.
 */
#pragma once

#include "link/link.h"
#include "rdma/pair.h"

/* An advert and a fetch together pin half of the usual limit on locked memory. */
#define ZCOPY_ADVERT_MAX ((size_t)2 << 20)

struct source {
    struct ibv_mr *region; /* exactly the advertised bytes */
    uint64_t shy_until;    /* no advert is made below this offset */
    unsigned misses;       /* loans in a row that moved little */
};

/* Registers the buffer, whose first byte is at `offset`, unless adverts have not been paying. */
bool source_open(struct source *source, struct pair *pair, struct loan *loan, uint64_t offset);

/* Ends the loan, and its key with it. `offset` is that of the first byte that was not moved. */
void source_close(struct source *source, struct loan *loan, uint64_t offset);
