/* A real connection from this host to itself, in a process that has Shunt preloaded. */
#pragma once

#include "base/record.h"
#include "config/configuration.h"

/* Prints a finding: whether a connection to the local `address` shifted to `carrier`. */
void self_test(const union endpoint *address, enum carrier carrier,
               const struct configuration *in_force);
