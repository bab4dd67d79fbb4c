/* Makes a way of sending that keeps failing ever rarer. It counts in a channel's offsets. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A reader that never goes along costs one try in 64. */
#define RETRY_MOST_MISSES 6

struct retry {
    uint64_t from; /* no try is made below this offset */
    unsigned misses;
};

/* After a try, up to `offset`, that has left `length` bytes to be sent in another way. */
static inline void retry_later(struct retry *retry, uint64_t offset, size_t length)
{
    retry->from = offset + ((uint64_t)length << retry->misses);
    retry->misses += retry->misses < RETRY_MOST_MISSES;
}
