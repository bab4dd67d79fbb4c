/* The process's pinned memory, which stays within a share of RLIMIT_MEMLOCK. From any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* What a registration of these bytes pins: whole pages. */
size_t budget_cost(const void *base, size_t length);

/* How much more budget_take() would grant. */
size_t budget_left(void);

/* False, with errno set to ENOMEM, if the rest of the limit is the program's. */
bool budget_take(size_t cost);
void budget_give(size_t cost);

/* Whether so much more would leave plenty for peers, and for their buffers. */
bool budget_can_spare(size_t cost);

/* `relieve` unpins what it can of that many bytes, whenever they are lacking. */
void budget_on_shortage(size_t (*relieve)(size_t lacking));

/* What peers need merely to exist comes first. The rest is shared among those that want to grow. */
void budget_count_fixed(ptrdiff_t change);
void budget_count_claimant(int change);
size_t budget_share(void);

void budget_after_fork(void);
