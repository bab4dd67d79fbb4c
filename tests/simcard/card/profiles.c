/* Each vendor's card, as its provider in rdma-core and its driver in Linux behave. */
#include "tests/simcard/card/card.h"

#include <stdlib.h>
#include <string.h>

#define ANY_INLINE UINT32_MAX
#define UNADVERTISED_WINDOWS (SIMCARD_ALLOCATES_WINDOWS | SIMCARD_BINDS_WINDOWS)

static const struct profile {
    const char *name;
    uint32_t vendor;
    bool iwarp;
    uint32_t max_inline;
    unsigned windows;
    unsigned quirks;
} profiles[] = {
    {"mellanox", MELLANOX, false, 220, SIMCARD_HAS_WINDOWS, 0},
    {"broadcom-44", 0x14e4, false, 96, SIMCARD_ADVERTISES_WINDOWS,
     SIMCARD_SPACES_INLINE_PIECES | SIMCARD_REFUSES_LARGE_MTU},
    {"broadcom-56", 0x14e4, false, 96, SIMCARD_ADVERTISES_WINDOWS,
     SIMCARD_SPOILS_PUSHES | SIMCARD_REFUSES_LARGE_MTU},
    {"intel-roce", 0x8086, false, 101, UNADVERTISED_WINDOWS, SIMCARD_INLINES_FIRST_PIECE},
    {"intel-iwarp", 0x8086, true, 48, UNADVERTISED_WINDOWS,
     SIMCARD_INLINES_FIRST_PIECE | SIMCARD_ACCEPT_WAITS},
    {"chelsio", 0x1425, true, 220, 0, SIMCARD_CHOKES_ON_SOLICITED},
    {"mana", 0x1414, false, 220, SIMCARD_ALLOCATES_WINDOWS,
     SIMCARD_ARMS_FOR_ALL_ONLY | SIMCARD_IGNORES_INLINE},
    {"soft-iwarp", 0x626d74, true, 80, 0, SIMCARD_RAISES_SIGPIPE},
    {"unknown-iwarp", 0, true, ANY_INLINE, SIMCARD_HAS_WINDOWS, 0},
    {"infiniband", 0, false, ANY_INLINE, SIMCARD_HAS_WINDOWS, 0},
    /* An odd count lets each meet both address families, which also go by the seed. */
    {"unknown-roce", 0, false, 0, 0, 0},
};

static const struct profile *profile_for(uint64_t seed)
{
    const char *const name = getenv("SIMCARD_PROFILE");

    if (!name)
        return &profiles[seed % COUNT_OF(profiles)];
    for (size_t i = 0; i < COUNT_OF(profiles); i++)
        if (strcmp(profiles[i].name, name) == 0)
            return &profiles[i];
    violation("there is no profile '%s'", name);
}

struct simcard_settings simcard_pick(uint64_t seed)
{
    static const uint32_t inline_limits[] = {0, 48, 96, 220};
    static const uint8_t read_limits[] = {1, 4, 16, 32};
    static const uint32_t message_limits[] = {1U << 18, 1U << 23, 1U << 30};
    static const uint32_t mtus[] = {1024, 4096, 4096, 4096};
    static const uint64_t delays[] = {0, 2 * MICROSECOND, 20 * MICROSECOND, 150 * MICROSECOND};
    const struct profile *const profile = profile_for(seed);
    struct chance chance = chance_for(seed, 'p');
    struct simcard_settings settings = simcard_plain();

    settings.seed = seed;
    settings.profile = profile->name;
    settings.vendor = profile->vendor;
    settings.iwarp = profile->iwarp;
    settings.infiniband = strcmp(profile->name, "infiniband") == 0;
    settings.windows = profile->windows;
    settings.quirks = profile->quirks;
    settings.max_inline = profile->max_inline == ANY_INLINE ? CHANCE_PICK(&chance, inline_limits)
                                                            : profile->max_inline;
    settings.pins_queues = chance_one_in(&chance, 2);
    settings.purges_completions = chance_one_in(&chance, 2);
    settings.max_reads = CHANCE_PICK(&chance, read_limits);
    settings.max_message = CHANCE_PICK(&chance, message_limits);
    settings.delay = CHANCE_PICK(&chance, delays);
    for (size_t i = 0; i < DEVICE_COUNT; i++)
        settings.port_mtu[i] = CHANCE_PICK(&chance, mtus);
    return settings;
}
