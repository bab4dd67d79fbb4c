/* Payload that is between carriers: the bytes from `head` to `tail` of a fixed area. */
#pragma once

#include <stddef.h>

struct spill {
    char *head;
    char *tail;
};

static inline size_t spill_length(const struct spill *spill)
{
    return spill->head == spill->tail ? 0 : (size_t)(spill->tail - spill->head);
}
