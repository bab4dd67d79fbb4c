#include "tests/model/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *resize_or_exit(void *memory, size_t size)
{
    void *resized = realloc(memory, size);

    if (!resized) {
        perror("model");
        exit(2);
    }
    return resized;
}

/* No word's share waits for another's, so that they are worked out side by side. */
static uint32_t hash_of(const char *item, size_t size)
{
    uint64_t hash = 0;

    for (size_t at = 0; at < size; at += sizeof hash) {
        uint64_t word;

        memcpy(&word, item + at, sizeof word);

        const __uint128_t product =
            (__uint128_t)(word ^ (at + 1) * 0xbf58476d1ce4e5b9) * 0x9e3779b97f4a7c15;

        hash += (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    return (uint32_t)(hash ^ hash >> 32);
}

static void grow(struct pool *pool)
{
    const size_t count = pool->slot_count ? 2 * pool->slot_count : 256;
    uint64_t *slots = memset(resize_or_exit(NULL, count * sizeof *slots), 0, count * sizeof *slots);

    for (size_t old = 0; old < pool->slot_count; old++) {
        size_t at = pool->slots[old] >> 32;

        while (pool->slots[old] && slots[at & (count - 1)])
            at++;
        slots[at & (count - 1)] |= pool->slots[old];
    }
    free(pool->slots);
    pool->slots = slots;
    pool->slot_count = count;
    pool->items = resize_or_exit(pool->items, count / 2 * pool->item_size);
}

uint32_t pool_number(struct pool *pool, const void *item)
{
    const uint64_t hash = hash_of(item, pool->item_size);

    if (pool->count == pool->slot_count / 2)
        grow(pool);
    for (size_t at = hash;; at++) {
        uint64_t *slot = &pool->slots[at & (pool->slot_count - 1)];
        const uint32_t number = (uint32_t)*slot - 1;

        if (!*slot) {
            memcpy(pool->items + pool->count * pool->item_size, item, pool->item_size);
            *slot = hash << 32 | ++pool->count;
            return pool->count - 1;
        }
        if (*slot >> 32 == hash && memcmp(pool_item(pool, number), item, pool->item_size) == 0)
            return number;
    }
}
