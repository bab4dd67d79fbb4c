/* Seeded random numbers (SplitMix64). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct chance {
    uint64_t state;
};

static inline uint64_t chance_mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

/* Different purposes draw unrelated numbers from one seed. */
static inline struct chance chance_for(uint64_t seed, uint64_t purpose)
{
    return (struct chance){chance_mix(chance_mix(seed) + purpose)};
}

static inline uint64_t chance_next(struct chance *chance)
{
    chance->state += UINT64_C(0x9e3779b97f4a7c15);
    return chance_mix(chance->state);
}

static inline uint64_t chance_below(struct chance *chance, uint64_t limit)
{
    return chance_next(chance) % limit;
}

static inline bool chance_one_in(struct chance *chance, uint64_t count)
{
    return chance_below(chance, count) == 0;
}

/* From 1 to 2^bits, with every order of magnitude as likely as any other. */
static inline uint64_t chance_scale(struct chance *chance, unsigned bits)
{
    const uint64_t limit = UINT64_C(1) << chance_below(chance, bits + 1);

    return limit - chance_below(chance, (limit + 1) / 2);
}

#define CHANCE_PICK(chance, choices) \
    ((choices)[chance_below((chance), sizeof(choices) / sizeof *(choices))])
