/*
 * Objects of one size, for callers that may be in a signal handler and so cannot use malloc.
 * An object keeps its type and contents while it is free, so a thread that holds a stale pointer
 * may still take the object's lock and find out. A new object is all zeroes.
 */
#pragma once

#include "base/lock.h"

struct pool {
    size_t size;
    struct lock lock;
    void *free;
    char *fresh;
    size_t fresh_size;
};

#define POOL_OF(type)        \
    {                        \
        .size = sizeof(type) \
    }

/* NULL if memory is short. */
void *pool_take(struct pool *pool);
void pool_give(struct pool *pool, void *object);

/* For a forked child: if a thread of the parent was inside the pool, its free objects are lost. */
void pool_after_fork(struct pool *pool);
