#include "cli/run/summary.h"

#include "base/reason.h"
#include "cli/command.h"
#include "cli/words.h"
#include "config/word.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct cause {
    char text[128];
    uint64_t connections;
};

struct outcome {
    struct cause *causes;
    size_t cause_count;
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
        bytes[path] += strtoull(value_of(object, record_path_word(path)), NULL, 10);
}

/* A detail has no quote, and the line may come from any program: only printable ASCII is kept. */
static void add_cause(struct outcome *outcome, const char *value)
{
    struct cause cause = {0};
    size_t index = 0;

    if (sscanf(value, "\"%127[ !#-~]", cause.text) != 1)
        return;
    while (index < outcome->cause_count && strcmp(outcome->causes[index].text, cause.text) != 0)
        index++;
    if (index == outcome->cause_count) {
        outcome->causes = grow_array(outcome->causes, outcome->cause_count++, sizeof cause);
        outcome->causes[index] = cause;
    }
    outcome->causes[index].connections++;
}

static void add_line(struct summary *summary, const char *line)
{
    unsigned carrier = 0;

    while (carrier < CARRIER_COUNT &&
           !is_string(value_of(line, "carrier"), record_carrier_word(carrier)))
        carrier++;
    if (carrier == CARRIER_COUNT)
        return;

    struct outcome *outcome = &summary->outcomes[carrier][reason_of(line)];

    summary->connections++;
    summary->shifted += carrier != CARRIER_TCP;
    outcome->connections++;
    add_cause(outcome, value_of(line, "detail"));
    add_paths(outcome->sent, value_of(line, "sent"));
    add_paths(outcome->received, value_of(line, "received"));
}

static void print_outcome(FILE *out, const struct outcome *outcome, unsigned carrier,
                          unsigned reason)
{
    char sent[PATHS_TEXT_SIZE];
    char received[PATHS_TEXT_SIZE];

    fprintf(out, "  %" PRIu64 " %s %s", outcome->connections,
            carrier == CARRIER_TCP ? "stayed on" : "shifted to", record_carrier_word(carrier));
    if (reason != REASON_NONE)
        fprintf(out, "%s because %s (%s)", carrier == CARRIER_TCP ? "" : " and left it",
                reason_text(reason), reason_word(reason));
    fprintf(out, "; sent %s, received %s\n", words_paths(outcome->sent, sent),
            words_paths(outcome->received, received));
    for (size_t i = 0; i < outcome->cause_count; i++)
        fprintf(out, "    %" PRIu64 " %s\n", outcome->causes[i].connections,
                outcome->causes[i].text);
    free(outcome->causes);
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
