/* A set of items of one size, numbered in the order in which they were first seen. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct pool {
    size_t item_size; /* a multiple of 8 */
    uint32_t count;
    char *items;
    uint64_t *slots; /* half of a hash, and a number plus 1 */
    size_t slot_count;
};

/* Adds the item if it is new. That may move the others. */
uint32_t pool_number(struct pool *pool, const void *item);

static inline const void *pool_item(const struct pool *pool, uint32_t number)
{
    return pool->items + number * pool->item_size;
}

void *resize_or_exit(void *memory, size_t size);
