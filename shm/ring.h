/* One end's view of a ring of bytes. Whatever `origin` is, no copy leaves the ring. */
#pragma once

#include "base/cursor.h"

#include <stdint.h>

struct shm_ring {
    char *bytes;
    uint32_t mask; /* the size, a power of two, less one */
    uint32_t origin;
    uint32_t name; /* see shm/layout.h */
};

static inline size_t shm_ring_size(const struct shm_ring *ring)
{
    return (size_t)ring->mask + 1;
}

static inline size_t shm_ring_position(const struct shm_ring *ring, uint64_t offset)
{
    return ((uint32_t)offset - ring->origin) & ring->mask;
}

static inline char *shm_ring_at(const struct shm_ring *ring, uint64_t offset)
{
    return ring->bytes + shm_ring_position(ring, offset);
}

/* How many of `length` bytes from `offset` on lie before the ring wraps. */
static inline size_t shm_ring_run(const struct shm_ring *ring, uint64_t offset, size_t length)
{
    return min_size(length, shm_ring_size(ring) - shm_ring_position(ring, offset));
}

/* Both take a `length` of at most the ring's size. */
static inline void shm_ring_put(const struct shm_ring *ring, uint64_t offset, struct cursor *from,
                                size_t length)
{
    const size_t run = shm_ring_run(ring, offset, length);

    cursor_read(from, shm_ring_at(ring, offset), run);
    if (UNLIKELY(run < length))
        cursor_read(from, ring->bytes, length - run);
}

static inline void shm_ring_get(const struct shm_ring *ring, uint64_t offset, struct cursor *to,
                                size_t length)
{
    const size_t run = shm_ring_run(ring, offset, length);

    cursor_write(to, shm_ring_at(ring, offset), run);
    if (UNLIKELY(run < length))
        cursor_write(to, ring->bytes, length - run);
}
