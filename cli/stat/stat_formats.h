/* The ways in which `shunt stat` prints connections. */
#pragma once

#include "cli/stat/connections.h"

void stat_print_table(const struct connections *connections);
void stat_print_json(const struct connections *connections);
void stat_print_prometheus(const struct connections *connections);
