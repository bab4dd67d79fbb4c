#include "config/setting.h"

#include "base/compiler.h"

#include <inttypes.h>
#include <stdio.h>

const struct setting setting_table[SETTING_COUNT] = {
#define X(name, NAME, kind, initial, min, max, help) \
    {#name, "SHUNT_" #NAME, KIND_##kind, offsetof(struct settings, name), min, max},
    SETTINGS(X)
#undef X
};

const char *setting_format_number(enum setting_kind kind, uint64_t number,
                                  char text[NUMBER_TEXT_SIZE])
{
    static const char suffixes[][2] = {"", "K", "M", "G"};
    size_t i = 0;

    for (; kind == KIND_SIZE && number && number % KIBIBYTE == 0 && i + 1 < COUNT_OF(suffixes); i++)
        number /= KIBIBYTE;
    snprintf(text, NUMBER_TEXT_SIZE, "%" PRIu64 "%s", number, suffixes[i]);
    return text;
}
