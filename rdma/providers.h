/* libibverbs' drivers, which it calls providers. */
#pragma once

#include <stdbool.h>

/*
 * Call this before libibverbs first looks for devices; `symbol` is any of its own. False if there
 * is a device but no provider at all, of which libibverbs would warn on standard error.
 */
bool providers_prepare(void *symbol);
