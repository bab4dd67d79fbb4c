#include "base/reason.h"

#include <stddef.h>

static const struct {
    const char *word;
    const char *text;
} reasons[REASON_COUNT] = {
#define X(name, word, text) [REASON_##name] = {word, text},
    REASONS(X)
#undef X
};

const char *reason_word(enum reason reason)
{
    return (unsigned)reason < REASON_COUNT ? reasons[reason].word : "unknown";
}

const char *reason_text(enum reason reason)
{
    return (unsigned)reason < REASON_COUNT ? reasons[reason].text : "a newer Shunt knows why";
}
