#include "base/copy.h"
#include "tests/unit/unit.h"

#define SIZE (4 * COPY_MOST_AT_ONCE)

static void copies_exactly_at_every_distance(void)
{
    static _Alignas(4096) unsigned char from[SIZE];
    static _Alignas(4096) unsigned char to[SIZE];

    for (size_t i = 0; i < SIZE; i++)
        from[i] = (unsigned char)(1 + i % 251);
    for (size_t distance = 1; distance < 40; distance++) {
        for (size_t length = 2 * COPY_MOST_AT_ONCE - 1; length <= 2 * COPY_MOST_AT_ONCE + 1;
             length++) {
            memset(to, 0, sizeof to);
            copy_payload(to + distance, from, length);
            CU_ASSERT_EQUAL(memcmp(to + distance, from, length), 0);
            CU_ASSERT(to[distance - 1] == 0 && to[distance + length] == 0);
        }
    }
}

UNIT_MAIN(TEST(copies_exactly_at_every_distance))
