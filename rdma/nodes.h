/*
 * The files in /dev/infiniband. When the RDMA libraries cannot open one they wait 5 s for udev to
 * mend it, with a lock held, so they are not asked for one that a mode or a cgroup bars.
 */
#pragma once

#include "base/endpoint.h"

#include <linux/types.h>

struct nodes_survey {
    int cm_error; /* the errno that keeps this process from rdma_cm, or 0 */
    bool some_device_is_barred;
};

struct nodes_survey nodes_survey(void);

/* The errno for a node that is there and cannot be opened, or 0. */
int nodes_error(const char *name);

/* Asks the kernel, on an open rdma_cm, for the GUID of the device that serves a local address. */
bool nodes_find_device(int cm, const union endpoint *local, __be64 *guid);
