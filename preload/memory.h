#pragma once

#include <stdbool.h>
#include <sys/mman.h>

/* The kind of memory that can be watched. The heap and whatever mremap() moves count as such. */
#define MEMORY_PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

bool memory_before_mapping(int flags);
void memory_after_mapping(bool has_paused);

/* Makes `call`, which maps memory with mmap()'s `flags`, with the watch paused if need be. */
#define UNWATCHED_FOR(flags, call)                             \
    __extension__({                                            \
        const bool has_paused_ = memory_before_mapping(flags); \
        __typeof__(call) const result_ = (call);               \
        memory_after_mapping(has_paused_);                     \
        result_;                                               \
    })
