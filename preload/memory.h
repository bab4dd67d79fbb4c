#pragma once

#include <stdbool.h>
#include <sys/mman.h>

/* The kind of memory that can be watched, that the heap is, and that an mremap() is taken to move.
 */
#define MEMORY_PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

/* Around a call that maps memory with these flags. The second takes what the first gave. */
bool memory_before_mapping(int flags);
void memory_after_mapping(bool has_paused);
