/* Unpredictable bytes, and a keyed hash. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* False if the kernel has none to give without blocking. */
bool random_fill(void *buffer, size_t length);

/* SipHash-2-4. */
uint64_t keyed_hash(uint64_t key0, uint64_t key1, const void *data, size_t length);
