#include "base/fd_map.h"

#include "base/sys.h"

bool fd_map_set(struct fd_map *map, int fd, void *value)
{
    if (fd < 0 || fd >= FD_LIMIT)
        return false;
    if (!map->slots)
        map->slots = sys_map(FD_LIMIT * sizeof *map->slots, MAP_PRIVATE);
    if (!map->slots)
        return false;
    atomic_store_explicit(&map->slots[fd], value, memory_order_release);
    if (fd >= fd_map_end(map))
        atomic_store_explicit(&map->end, (unsigned)fd + 1, memory_order_release);
    return true;
}

int fd_map_find(const struct fd_map *map, int fd, const void *value)
{
    for (const int end = fd_map_end(map); fd < end; fd++)
        if (fd_map_get(map, fd) == value)
            return fd;
    return -1;
}
