/* The sealed memfd that holds a link's pages, and its mapping. */
#pragma once

#include "base/reason.h"

#include <stddef.h>

struct shm_region {
    char *base; /* NULL if nothing is mapped */
    size_t size;
};

/* A new sealed file of `size` zero bytes, as one of the library's descriptors, or -1. */
int shm_region_create(size_t size);

/*
 * Maps the first `size` bytes of `fd`, which stays open; a forked child does not inherit them.
 * REASON_PROTOCOL if the file is one by which its maker could cause a SIGBUS here.
 */
enum reason shm_region_map(struct shm_region *region, int fd, size_t size);

void shm_region_unmap(struct shm_region *region);
