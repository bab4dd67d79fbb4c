/* Small macros that the C language lacks. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define CACHE_LINE 64

/* These keep a usual case short, and free of the registers and the stack that the rest needs. */
#define HOT_INLINE inline __attribute__((always_inline))
#define OUT_OF_LINE __attribute__((noinline))

static inline size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* In a set of 64-bit words, the bit of `index` within its word. */
static inline uint64_t bit_of(size_t index)
{
    return UINT64_C(1) << index % 64;
}

static inline unsigned take_lowest_bit(uint64_t *bits)
{
    const unsigned lowest = (unsigned)__builtin_ctzll(*bits);

    *bits &= *bits - 1;
    return lowest;
}

/* For plain x86-64, __builtin_prefetch() would fetch the line only to be read. */
static inline void cpu_prefetch_to_write(const void *line)
{
#if defined(__x86_64__)
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield" ::: "memory");
#endif
}
