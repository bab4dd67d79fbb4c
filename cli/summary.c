#include "cli/summary.h"

#include "base/reason.h"
#include "cli/words.h"
#include "config/word.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CARRIER_COUNT (CARRIER_RDMA + 1)

struct outcome {
    uint64_t connections;
    uint64_t sent[PATH_COUNT];
    uint64_t received[PATH_COUNT];
};

struct summary {
    uint64_t connections;
    uint64_t shifted;
    struct outcome outcomes[CARRIER_COUNT][REASON_COUNT + 1]; /* the last is an unknown reason */
};

/*
 * What follows "key": in a line, or "". This needs no JSON parser: the library wrote the line, and
 * a quote inside a string is escaped, so only a key can match.
 */
static const char *value_of(const char *line, const char *key)
{
    char quoted[16];
    const int length = snprintf(quoted, sizeof quoted, "\"%s\":", key);
    const char *const found = strstr(line, quoted);

    return found ? found + length + strspn(found + length, " ") : "";
}

static bool is_string(const char *value, const char *wanted)
{
    return *value == '"' && word_is(word_between(value + 1, strchrnul(value + 1, '"')), wanted);
}

static unsigned reason_of(const char *line)
{
    const char *const value = value_of(line, "reason");
    unsigned reason = REASON_NONE + 1;

    if (*value != '"')
        return REASON_NONE;
    while (reason < REASON_COUNT && !is_string(value, reason_word(reason)))
        reason++;
    return reason;
}

static void add_paths(uint64_t bytes[PATH_COUNT], const char *object)
{
    for (unsigned path = 0; path < PATH_COUNT; path++)
        bytes[path] += strtoull(value_of(object, words_path(path)), NULL, 10);
}

static void add_line(struct summary *summary, const char *line)
{
    unsigned carrier = 0;

    while (carrier < CARRIER_COUNT && !is_string(value_of(line, "carrier"), words_carrier(carrier)))
        carrier++;
    if (carrier == CARRIER_COUNT)
        return;

    struct outcome *outcome = &summary->outcomes[carrier][reason_of(line)];

    summary->connections++;
    summary->shifted += carrier != CARRIER_TCP;
    outcome->connections++;
    add_paths(outcome->sent, value_of(line, "sent"));
    add_paths(outcome->received, value_of(line, "received"));
}

static void print_outcome(FILE *out, const struct outcome *outcome, unsigned carrier,
                          unsigned reason)
{
    char sent[PATHS_TEXT_SIZE];
    char received[PATHS_TEXT_SIZE];

    fprintf(out, "  %" PRIu64 " %s %s", outcome->connections,
            carrier == CARRIER_TCP ? "stayed on" : "shifted to", words_carrier(carrier));
    if (reason != REASON_NONE)
        fprintf(out, "%s because %s (%s)", carrier == CARRIER_TCP ? "" : " and left it",
                reason_text(reason), reason_word(reason));
    fprintf(out, "; sent %s, received %s\n", words_paths(outcome->sent, sent),
            words_paths(outcome->received, received));
}

void summary_print(FILE *report, FILE *out)
{
    struct summary summary = {0};
    char *line = NULL;
    size_t size = 0;

    while (getline(&line, &size, report) > 0)
        add_line(&summary, line);
    free(line);
    if (summary.connections == 0) {
        fputs("shunt: no TCP connection ended under Shunt; `shunt stat` shows open ones\n", out);
        return;
    }
    fprintf(out, "shunt: %" PRIu64 " of %" PRIu64 " TCP connection%s shifted\n", summary.shifted,
            summary.connections, summary.connections == 1 ? "" : "s");
    for (unsigned carrier = CARRIER_COUNT; carrier-- > 0;)
        for (unsigned reason = 0; reason <= REASON_COUNT; reason++)
            if (summary.outcomes[carrier][reason].connections)
                print_outcome(out, &summary.outcomes[carrier][reason], carrier, reason);
}
