/* A link over a mapped region and a doorbell. Made and destroyed on the service thread. */
#pragma once

#include "link/link.h"
#include "shm/layout.h"
#include "shm/region.h"

/*
 * Takes over `region`, which holds at least shm_region_size(window), and `doorbell`. NULL, with
 * both still the caller's, if there is no memory.
 */
struct link *shm_link_create(struct shm_region region, uint32_t window, enum shm_side side,
                             int doorbell);

/* In a forked child: closes the doorbells of the parent's links. */
void shm_links_after_fork(void);
