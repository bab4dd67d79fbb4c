/* Writes one JSON object, for the report and for the command. It allocates nothing. */
#pragma once

#include "base/record.h"

#include <stddef.h>

/* Start with all zero. A record and a few more fields always fit. */
struct json {
    size_t length;
    char text[1536];
};

void json_number(struct json *json, const char *key, uint64_t number);

/* `text` is printable ASCII. NULL and "" both give null. */
void json_string(struct json *json, const char *key, const char *text);

void json_paths(struct json *json, const char *key, const uint64_t bytes[PATH_COUNT]);

/* The fields of the report. The record's numbers may be any at all. */
void json_record(struct json *json, int pid, const struct record *record);

/* Closes the object, adds `tail`, and returns the text. */
const char *json_end(struct json *json, const char *tail);
