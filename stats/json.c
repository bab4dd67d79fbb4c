#include "stats/json.h"

#include "base/compiler.h"
#include "stats/detail.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 2, 3))) static void add(struct json *json, const char *format, ...)
{
    const size_t room = sizeof json->text - json->length;
    va_list values;

    va_start(values, format);
    json->length +=
        min_size((size_t)vsnprintf(json->text + json->length, room, format, values), room - 1);
    va_end(values);
}

static char separator(const struct json *json)
{
    return json->length > 0 ? ',' : '{';
}

void json_number(struct json *json, const char *key, uint64_t number)
{
    add(json, "%c\"%s\":%" PRIu64, separator(json), key, number);
}

void json_string(struct json *json, const char *key, const char *text)
{
    if (!text || !*text) {
        add(json, "%c\"%s\":null", separator(json), key);
        return;
    }
    add(json, "%c\"%s\":\"", separator(json), key);
    while (*text) {
        const int plain = (int)strcspn(text + 1, "\"\\") + 1;

        add(json, "%s%.*s", *text == '"' || *text == '\\' ? "\\" : "", plain, text);
        text += plain;
    }
    add(json, "\"");
}

void json_paths(struct json *json, const char *key, const uint64_t bytes[PATH_COUNT])
{
    add(json, "%c\"%s\":", separator(json), key);
    for (unsigned path = 0; path < PATH_COUNT; path++)
        add(json, "%c\"%s\":%" PRIu64, path ? ',' : '{', record_path_word(path), bytes[path]);
    add(json, "}");
}

void json_record(struct json *json, int pid, const struct record *record)
{
    char address[ENDPOINT_TEXT_SIZE];
    char detail[DETAIL_TEXT_SIZE];

    json_number(json, "pid", (uint64_t)pid);
    json_string(json, "local", endpoint_format(&record->local, address));
    json_string(json, "peer", endpoint_format(&record->peer, address));
    json_string(json, "carrier", record_carrier_word(record->carrier));
    json_string(json, "reason", reason_word(record->reason));
    json_string(json, "detail", detail_format(record->detail, detail));
    json_number(json, "shifts", record->shifts);
    json_paths(json, "sent", record->sent);
    json_paths(json, "received", record->received);
}

const char *json_end(struct json *json, const char *tail)
{
    add(json, "}%s", tail);
    return json->text;
}
