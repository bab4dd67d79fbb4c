/* The live connections of the preloaded processes that this user may look into. */
#pragma once

#include "cli/words.h"

#include <sys/types.h>

#define PROGRAM_NAME_LENGTH 16

struct connection {
    pid_t pid;
    char program[HARMLESS_SIZE(PROGRAM_NAME_LENGTH)];
    char device[HARMLESS_SIZE(RECORD_DEVICE_SIZE)];
    struct record record;           /* its numbers are whatever the process put there */
    uint64_t send_rate[PATH_COUNT]; /* bytes a second */
    uint64_t receive_rate[PATH_COUNT];
};

struct connections {
    struct connection *items; /* in order of pid and serial, without repeats; the caller frees it */
    size_t count;
    uint64_t time;
    bool has_rates;
};

/* Zero matches everything. */
struct connection_filter {
    pid_t pid;
    uint16_t port;
};

void connections_read(struct connections *connections, struct connection_filter filter);

/* Works out the rates since an earlier reading. */
void connections_compare(struct connections *now, const struct connections *before);

/* What carries it now: TCP again after a hand-back. */
unsigned connection_carrier(const struct connection *connection);
