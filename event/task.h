#pragma once

#include "base/list.h"

#include <stdint.h>

/* Something that the service thread runs when a descriptor, a time or another thread says so. */
struct task {
    /* Never blocks. It may run for no reason, so it looks for itself at what has happened. */
    void (*run)(struct task *task);

    /* The rest is the service's. */
    struct list_node ready;
    struct task *child, *sibling, *above;
    _Atomic uint64_t due;
    bool enrolled;
};
