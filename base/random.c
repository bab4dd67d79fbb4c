#include "base/random.h"

#include "base/sys.h"

#include <endian.h>
#include <string.h>
#include <sys/random.h>

bool random_fill(void *buffer, size_t length)
{
    return sys_call(SYS_getrandom, buffer, length, GRND_NONBLOCK) == (long)length;
}

static uint64_t rotate(uint64_t value, unsigned bits)
{
    return value << bits | value >> (64 - bits);
}

static void mix(uint64_t *sum, uint64_t *other, unsigned bits)
{
    *sum += *other;
    *other = rotate(*other, bits) ^ *sum;
}

static void run_rounds(uint64_t state[4], int rounds)
{
    while (rounds-- > 0) {
        mix(&state[0], &state[1], 13);
        state[0] = rotate(state[0], 32);
        mix(&state[2], &state[3], 16);
        mix(&state[0], &state[3], 21);
        mix(&state[2], &state[1], 17);
        state[2] = rotate(state[2], 32);
    }
}

uint64_t keyed_hash(uint64_t key0, uint64_t key1, const void *data, size_t length)
{
    uint64_t state[4] = {key0 ^ 0x736f6d6570736575, key1 ^ 0x646f72616e646f6d,
                         key0 ^ 0x6c7967656e657261, key1 ^ 0x7465646279746573};

    for (size_t at = 0; at <= length; at += sizeof(uint64_t)) {
        uint64_t word = 0;

        memcpy(&word, (const char *)data + at, min_size(length - at, sizeof word));
        word = le64toh(word);
        if (length - at < sizeof word)
            word |= (uint64_t)length << 56;
        state[3] ^= word;
        run_rounds(state, 2);
        state[0] ^= word;
    }
    state[2] ^= 0xff;
    run_rounds(state, 4);
    return state[0] ^ state[1] ^ state[2] ^ state[3];
}
