/* Memory windows of type 2: a peer's right to part of a region, which a work request can end. */
#pragma once

#include "rdma/pair.h"

/* Posts the batch and a bind, and needs a free slot. NULL if there is no window to be had. */
struct window *window_bind(struct pair *pair, struct ibv_mw_bind_info what);

/* The same for an invalidation, which reports `cookie` as a Send would. */
void window_invalidate(struct pair *pair, const struct window *window, uint64_t cookie);

/* Once that has completed. */
static inline void window_give(struct window *window)
{
    window->is_taken = false;
}

/* In place of those two, by a system call. It does no harm after pair_destroy_queues(). */
void window_destroy(struct window *window);
