/* A map from descriptors to pointers that is read without a lock. Its user serialises changes. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* The kernel's default ceiling. Higher descriptors are left to the kernel. */
#define FD_LIMIT (1 << 20)

struct fd_map {
    _Atomic unsigned end; /* no descriptor from here on has ever been in the map */
    void *_Atomic *slots;
};

static inline int fd_map_end(const struct fd_map *map)
{
    return (int)atomic_load_explicit(&map->end, memory_order_acquire);
}

static inline void *fd_map_get(const struct fd_map *map, int fd)
{
    if ((unsigned)fd >= (unsigned)fd_map_end(map))
        return NULL;
    return atomic_load_explicit(&map->slots[fd], memory_order_acquire);
}

/* False if `fd` is too high or memory is short. Clearing a slot that was set never fails. */
bool fd_map_set(struct fd_map *map, int fd, void *value);

/* The lowest descriptor from `fd` up that maps to `value`, or -1. */
int fd_map_find(const struct fd_map *map, int fd, const void *value);
