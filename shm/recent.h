/*
 * The copy of a small send that travels in the head's own cache line. It works as a sequence lock,
 * with `mark` for the sequence: the writer may be replacing the bytes while the reader copies them.
 */
#pragma once

#include "shm/layout.h"

#include <string.h>

/* ThreadSanitizer cannot model fences, but neither does it see two mappings as one memory. */
#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wtsan"
#endif

/* memcpy() of 1 to SHM_RECENT_SIZE bytes, by overlapping moves and without a call. */
static inline void shm_copy_small(char *to, const char *from, size_t length)
{
    if (length >= 16) {
        if (length > 32)
            memcpy(to + 16, from + 16, 16);
        memcpy(to, from, 16);
        memcpy(to + length - 16, from + length - 16, 16);
    } else if (length >= 8) {
        memcpy(to, from, 8);
        memcpy(to + length - 8, from + length - 8, 8);
    } else if (length >= 4) {
        memcpy(to, from, 4);
        memcpy(to + length - 4, from + length - 4, 4);
    } else {
        to[0] = from[0];
        to[length / 2] = from[length / 2];
        to[length - 1] = from[length - 1];
    }
}

_Static_assert(SHM_RECENT_SIZE <= 48, "shm_copy_small() makes three moves at most");

static inline uint64_t shm_mark(uint64_t sent, size_t recent)
{
    return (uint64_t)recent << 32 | (uint32_t)sent;
}

/* `sent` is the offset of `bytes`. They count once the caller has stored the new mark. */
static inline void shm_recent_put(struct shm_head *head, uint64_t sent, const char *bytes,
                                  size_t length)
{
    atomic_store_explicit(&head->mark, shm_mark(sent, 0), memory_order_release);
    atomic_thread_fence(memory_order_release);
    shm_copy_small(head->recent, bytes, length);
}

/*
 * Copies the `length` bytes that end at offset `end`. False, with `to` perhaps overwritten, unless
 * they were the last send and nothing else.
 */
static inline bool shm_recent_get(struct shm_head *head, uint64_t end, char *to, size_t length)
{
    const uint64_t mark = shm_mark(end, length);

    if (atomic_load_explicit(&head->mark, memory_order_acquire) != mark)
        return false;
    shm_copy_small(to, head->recent, length);
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&head->mark, memory_order_relaxed) == mark;
}
