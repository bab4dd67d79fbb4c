/* The writer's side of zero copy: the pieces of a program's buffer that are on offer. */
#pragma once

#include "zcopy/adverts.h"
#include "zcopy/pin.h"
#include "zcopy/retry.h"

/* A write and a read together pin half of the usual limit on locked memory. */
#define ZCOPY_MOST ((size_t)2 << 20)

struct source {
    unsigned count; /* 0 unless a transfer is open */
    bool is_write;  /* by an RDMA Write, and not by adverts */
    bool was_cached;
    uint32_t written_at; /* the pair's `posted` after the Write */
    uint64_t mseq;       /* of the latest advert, or of the RdmaWrCompl */
    uint64_t opened_at;
    struct retry retry;
    struct pin pins[ADVERTS_MAX];
};

/* How much of `left` bytes the next advert is to cover; 0 if no more fit. */
size_t source_next_piece(const struct source *source, size_t offered, size_t left);

/* As for one pin: see zcopy/pin.h. A Write must complete too. */
bool source_is_waiting(const struct source *source, const struct pair *pair);
bool source_revoke(struct source *source, struct pair *pair, uint64_t cookie);

/* Whether the card may have yet to act on a request that names a piece. */
bool source_is_in_use(const struct source *source, const struct pair *pair, uint64_t confirmed);

/* Ends the peer's access at once, and unpins. It must not be in use. */
void source_close(struct source *source, struct cost *cost);
