/* The least of a card that a session can run on. See puppet.h. */
#pragma once

#include "rdma/cm.h"

/* Puts it in the place of libibverbs, and returns an id on it. */
struct rdma_cm_id *puppet_card_id(bool iwarp);

/* Aborts, naming the rule, unless it is `kept`. */
void puppet_require(bool kept, const char *rule);

/* In puppet.c: sees each Send. */
void puppet_hear(const uint8_t *message, size_t length);

size_t puppet_card_regions(void);
