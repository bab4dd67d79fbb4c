#include "base/pool.h"

#include "base/sys.h"

#define CHUNK_SIZE ((size_t)256 * 1024)

static size_t words_of(const struct pool *pool)
{
    return (pool->size + sizeof(void *) - 1) / sizeof(void *);
}

/* The free list runs through a word behind each object, which leaves the object as it was. */
static void **next_free(const struct pool *pool, void *object)
{
    return (void **)object + words_of(pool);
}

static void *carve(struct pool *pool)
{
    const size_t size = (words_of(pool) + 1) * sizeof(void *);
    const size_t stride = (size + CACHE_LINE - 1) & -(size_t)CACHE_LINE;

    if (pool->fresh_size < stride) {
        pool->fresh = sys_map(CHUNK_SIZE, MAP_PRIVATE);
        pool->fresh_size = pool->fresh ? CHUNK_SIZE : 0;
    }
    if (pool->fresh_size < stride)
        return NULL;
    pool->fresh_size -= stride;
    return pool->fresh + pool->fresh_size;
}

void *pool_take(struct pool *pool)
{
    lock_take(&pool->lock);
    void *object = pool->free;
    if (object)
        pool->free = *next_free(pool, object);
    else
        object = carve(pool);
    lock_release(&pool->lock);
    return object;
}

void pool_give(struct pool *pool, void *object)
{
    lock_take(&pool->lock);
    *next_free(pool, object) = pool->free;
    pool->free = object;
    lock_release(&pool->lock);
}

void pool_after_fork(struct pool *pool)
{
    if (atomic_load(&pool->lock.state) != LOCK_FREE)
        *pool = (struct pool){.size = pool->size};
}
