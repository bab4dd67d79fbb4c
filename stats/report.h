/* The line that SHUNT_REPORT gets for each connection. */
#pragma once

#include "base/record.h"

#include <stdbool.h>

bool report_has_bytes(const struct record *record);
void report_write(const struct record *record);
