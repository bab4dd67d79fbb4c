/* The processes of `shunt stat`, in each of its formats. */
#pragma once

#include "cli/stat/connections.h"

void processes_print_table(const struct connections *connections);
void processes_print_json(const struct connections *connections);
void processes_print_prometheus(const struct connections *connections);
