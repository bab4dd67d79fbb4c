#include "base/scratch.h"

#include "base/pool.h"
#include "base/sys.h"

static struct pool pool = {.size = SCRATCH_SIZE};

void *scratch_take(size_t size)
{
    return size <= SCRATCH_SIZE ? pool_take(&pool) : sys_map(size, MAP_PRIVATE);
}

void scratch_give(void *memory, size_t size)
{
    if (size <= SCRATCH_SIZE)
        pool_give(&pool, memory);
    else
        sys_munmap(memory, size);
}

void scratch_after_fork(void)
{
    pool_after_fork(&pool);
}
