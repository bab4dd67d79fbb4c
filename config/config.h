/* The settings and rules in force in this process. */
#pragma once

#include "base/endpoint.h"

#include <stdbool.h>
#include <stdint.h>

enum use {
    USE_AUTO,
    USE_TCP,
    USE_SHM,
    USE_RDMA,
};

enum role {
    ROLE_CLIENT,
    ROLE_SERVER,
};

enum {
    ALLOW_SHM = 1,
    ALLOW_RDMA = 2,
};

struct settings {
    uint64_t shift_after;
    uint64_t zcopy_threshold;
    uint64_t window;
    uint64_t spin_us;
    uint64_t meet_timeout_ms;
    uint64_t handback_timeout_ms;
    uint64_t stall_timeout_ms;
    uint64_t max_meetings;
    unsigned carriers;   /* ALLOW_ bits */
    const char *log;     /* as log_open() takes it */
    const char *report;  /* an absolute path, or NULL */
    const char *summary; /* a second report, which `shunt run --summary` names and reads */
};

#define SUMMARY_VARIABLE "SHUNT_SUMMARY_FILE"

/* Holds the defaults until config_load(), and never changes after it. */
extern struct settings settings;

/* Copies Shunt's variables and the program's name, which many programs later overwrite. */
void config_capture(void);

/*
 * Reads the configuration and opens the log, once; the caller keeps other threads out. False if
 * the configuration is bad, which one line on standard error has then explained.
 */
bool config_load(void);

bool config_has_rules(void);

/* What the first matching rule says about a connection of this program to or from `server`. */
enum use config_use(enum role role, const union endpoint *server);
