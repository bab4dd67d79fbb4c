/* Sends and receives at once, in random sizes, through signals, in one of several styles. */
#pragma once

#include "tests/conformance/harness/ends.h"

struct pumping {
    size_t to_send;
    size_t to_receive;
    uint64_t seed;
    bool may_end; /* as when the peer is killed */
};

/* False if the connection ended first. A clean end on a short stream fails the case. */
bool pump(struct end *end, const struct pumping *order);
