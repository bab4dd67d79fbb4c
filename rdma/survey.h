/* What RDMA this host has, for `shunt doctor`. These calls block, and use no service thread. */
#pragma once

#include "base/endpoint.h"
#include "base/reason.h"
#include "base/record.h"

#include <stddef.h>
#include <stdint.h>

enum survey_fabric {
    SURVEY_UNKNOWN,
    SURVEY_INFINIBAND,
    SURVEY_ROCE,
    SURVEY_IWARP,
};

struct survey_port {
    char device[RECORD_DEVICE_SIZE];
    unsigned port;     /* from 1; 0 if the device could not be opened */
    int error;         /* the errno that kept it from being opened or queried, or 0 */
    const char *state; /* "active", "down", "initializing", "armed" or "unknown" */
    enum survey_fabric fabric;
    bool active;
    bool lacks_guid; /* librdmacm binds no address to a device whose node GUID is 0 */
};

/* The port that serves a local address, and what a queue pair from there gets. */
struct survey_path {
    char device[RECORD_DEVICE_SIZE];
    unsigned port;
    enum survey_fabric fabric;
    int error; /* the errno that left the rest unknown, or 0. On iWARP only `tos` is known */
    uint8_t tos;
    uint8_t service_level;
    unsigned mtu;
    char gid_type[16]; /* as the kernel names it, or empty */
};

/*
 * Loads the libraries. REASON_NONE, or REASON_NO_LIBRARY or REASON_MEMLOCK with the cause in
 * `*fault`. The other calls find nothing unless this one succeeds.
 */
enum reason survey_libraries(const char **fault);

/* Describes up to `capacity` ports of all devices, and returns how many it described. */
size_t survey_ports(struct survey_port *ports, size_t capacity);

/* False if no device serves the local address, whose port is ignored. `tos` may be -1, for none. */
bool survey_address(const union endpoint *address, int tos, struct survey_path *path);
