/* memcpy() for payload, which may lie at any distance from where it goes. */
#pragma once

#include "base/compiler.h"

#include <stdint.h>
#include <string.h>

/*
 * Above this glibc uses `rep movsb`. On AMD's Zen 3 that is fifteen times slower if the target lies
 * 1 to 31 bytes further into its page than the source, as a buffer from malloc() often does.
 */
#define COPY_MOST_AT_ONCE ((size_t)2048)

void copy_in_pieces(void *to, const void *from, size_t length);

static inline void copy_payload(void *to, const void *from, size_t length)
{
    if (length > COPY_MOST_AT_ONCE && ((uintptr_t)to - (uintptr_t)from - 1) % 4096 < 31)
        copy_in_pieces(to, from, length);
    else
        memcpy(to, from, length);
}
