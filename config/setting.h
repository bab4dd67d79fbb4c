/* Every setting, once: its name, variable, kind, default, range and help. */
#pragma once

#include "config/values.h"

#include <stddef.h>

#define KIBIBYTE UINT64_C(1024)
#define MEBIBYTE (1024 * KIBIBYTE)
#define HOUR_MS 3600000

/* clang-format off */
#define SETTINGS(X) \
    X(shift_after, SHIFT_AFTER, COUNT, 32, 0, 1000000000, \
      "data calls, or as many times 8 KiB, that make a connection busy; at times fewer unless set") \
    X(zcopy_threshold, ZCOPY_THRESHOLD, SIZE, 64 * KIBIBYTE, 0, 1024 * MEBIBYTE, \
      "the smallest send that goes by zero copy on RDMA, where it pays unless set; 0 is off") \
    X(window, WINDOW, SIZE, 256 * KIBIBYTE, 16 * KIBIBYTE, 64 * MEBIBYTE, \
      "the bytes that one direction of a channel can hold unread; on RDMA it grows unless set") \
    X(spin_us, SPIN_US, MICROSECONDS, 20, 0, 10000000, \
      "the longest that a waiter spins before it sleeps") \
    X(meet_timeout_ms, MEET_TIMEOUT_MS, MILLISECONDS, 5000, 1, HOUR_MS, \
      "how long one handshake may last; a busy connection tries again") \
    X(handback_timeout_ms, HANDBACK_TIMEOUT_MS, MILLISECONDS, 5000, 1, HOUR_MS, \
      "the longest that exit, exec or another call waits for bytes to get back to TCP") \
    X(stall_timeout_ms, STALL_TIMEOUT_MS, MILLISECONDS, 10, 1, HOUR_MS, \
      "how long a window may stay full before its connection goes back to TCP") \
    X(link_timeout_ms, LINK_TIMEOUT_MS, MILLISECONDS, 1300, 100, 600000, \
      "how long an RDMA link may stay silent before it is given up") \
    X(max_meetings, MAX_MEETINGS, COUNT, 256, 1, 65536, \
      "the handshakes that one process may have in progress as a client") \
    X(rdma_tos, RDMA_TOS, TOS, TOS_NONE, 0, UINT8_MAX, \
      "the traffic class of RDMA packets; with none, the socket's own, else the system's") \
    X(carriers, CARRIERS, CARRIERS, ALLOW_SHM | ALLOW_RDMA, 0, 0, \
      "the carriers that an auto connection may use: shm, rdma, both or none") \
    X(meet_dir, MEET_DIR, FOLDER, "/run/shunt", 0, 0, \
      "the folder in which ends in different network namespaces meet, if it exists; or none") \
    X(log, LOG, LOG, NULL, 0, 0, \
      "where Shunt says what it does: stderr, syslog, a file or none") \
    X(report, REPORT, FILE, NULL, 0, 0, \
      "a file that gets a JSON line for each connection as it ends, or none")
/* clang-format on */

#define SETTING_DEFAULT(name, NAME, kind, initial, min, max, help) .name = (initial),
#define SETTINGS_DEFAULTS         \
    {                             \
        SETTINGS(SETTING_DEFAULT) \
    }

enum setting_id {
#define X(name, NAME, kind, initial, min, max, help) SETTING_##NAME,
    SETTINGS(X)
#undef X
    SETTING_COUNT
};

enum setting_kind {
    KIND_COUNT,
    KIND_SIZE,
    KIND_MICROSECONDS,
    KIND_MILLISECONDS,
    KIND_TOS,
    KIND_CARRIERS,
    KIND_FOLDER, /* from here on, the value is a string or NULL */
    KIND_LOG,
    KIND_FILE,
};

/* Holds no pointer, so that the table costs a starting process no relocations. */
struct setting {
    char name[24];
    char variable[32];
    enum setting_kind kind;
    size_t offset; /* in struct settings */
    uint64_t min;
    uint64_t max;
};

extern const struct setting setting_table[SETTING_COUNT];

#define NUMBER_TEXT_SIZE 24

/* Writes a number as it would be typed, such as "256K", and returns `text`. */
const char *setting_format_number(enum setting_kind kind, uint64_t number,
                                  char text[NUMBER_TEXT_SIZE]);
