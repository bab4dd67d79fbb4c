/* The preloaded processes that this user may look into, and their live connections. */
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

struct process {
    pid_t pid;
    char program[HARMLESS_SIZE(PROGRAM_NAME_LENGTH)];
    size_t connections;
    bool has_totals; /* another release may keep none */
    struct record_totals totals;
};

struct connections {
    struct process *processes; /* in the order of /proc */
    size_t process_count;
    struct connection *items; /* in order of pid and serial, without repeats */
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

void connections_free(struct connections *connections);

/* Works out the rates since an earlier reading. */
void connections_compare(struct connections *now, const struct connections *before);

/* What carries it now: TCP again after going back. */
unsigned connection_carrier(const struct connection *connection);
