/* What a configuration can say. */
#pragma once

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

#define TOS_NONE (UINT8_MAX + 1)

struct settings {
    uint64_t shift_after;
    uint64_t zcopy_threshold;
    uint64_t window;
    uint64_t spin_us;
    uint64_t meet_timeout_ms;
    uint64_t handback_timeout_ms;
    uint64_t stall_timeout_ms;
    uint64_t link_timeout_ms;
    uint64_t max_meetings;
    uint64_t rdma_tos;    /* or TOS_NONE */
    unsigned carriers;    /* ALLOW_ bits */
    const char *log;      /* as log_open() takes it */
    const char *meet_dir; /* an absolute path, or NULL */
    const char *report;   /* an absolute path, or NULL */
    const char *summary;  /* a second report, which `shunt run --summary` names and reads */
};

#define SUMMARY_VARIABLE "SHUNT_SUMMARY_FILE"
