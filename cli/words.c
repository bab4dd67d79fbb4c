#include "cli/words.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const char *words_amount(uint64_t bytes, char text[AMOUNT_SIZE])
{
    const char *unit = "KMGTPE";
    double amount = (double)bytes / 1024;

    if (bytes < 1024) {
        snprintf(text, AMOUNT_SIZE, "%" PRIu64, bytes);
        return text;
    }
    for (; amount >= 1023.5; unit++)
        amount /= 1024;
    snprintf(text, AMOUNT_SIZE, "%.*f%c", amount < 9.95, amount, *unit);
    return text;
}

const char *words_paths(const uint64_t bytes[PATH_COUNT], char text[PATHS_TEXT_SIZE])
{
    char amount[AMOUNT_SIZE];
    size_t used = 0;

    snprintf(text, PATHS_TEXT_SIZE, "0");
    for (unsigned path = 0; path < PATH_COUNT; path++)
        if (bytes[path])
            used +=
                (size_t)snprintf(text + used, PATHS_TEXT_SIZE - used, "%s%s:%s", used ? "," : "",
                                 record_path_word(path), words_amount(bytes[path], amount));
    return text;
}

void words_harmless(const char *name, size_t length, char *text)
{
    for (size_t i = 0; i < length && name[i]; i++) {
        const unsigned char c = (unsigned char)name[i];

        if (c > ' ' && c < 0x7f && !strchr("\"'`\\<>&$", c))
            *text++ = (char)c;
        else
            text += snprintf(text, sizeof "\\xff", "\\x%02x", c);
    }
    *text = '\0';
}
