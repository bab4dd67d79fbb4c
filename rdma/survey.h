/* What RDMA this host has, for `shunt doctor`. These calls block, and use no service thread. */
#pragma once

#include "base/endpoint.h"
#include "base/reason.h"
#include "base/record.h"

#include <stddef.h>

struct survey_port {
    char device[RECORD_DEVICE_SIZE];
    unsigned port;         /* from 1; 0 if the device could not be opened */
    int error;             /* the errno that kept it from being opened or queried, or 0 */
    const char *transport; /* "InfiniBand", "RoCE", "iWARP" or "unknown" */
    const char *state;     /* "active", "down", "initializing", "armed" or "unknown" */
    bool active;
};

/*
 * Loads the libraries. REASON_NONE, or REASON_NO_LIBRARY or REASON_MEMLOCK with the cause in
 * `*fault`. The other calls find nothing unless this one succeeds.
 */
enum reason survey_libraries(const char **fault);

/* Describes up to `capacity` ports of all devices, and returns how many it described. */
size_t survey_ports(struct survey_port *ports, size_t capacity);

/* Names the device that serves a local address, whose port is ignored. False if none does. */
bool survey_address(const union endpoint *address, char device[RECORD_DEVICE_SIZE]);

/* The memory that one link locks when the window is `window` bytes is at most this. */
static inline size_t survey_locked_per_link(size_t window)
{
    return 2 * window + (window < 262144 ? 65536 : 0);
}
