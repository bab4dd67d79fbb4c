/* The line that SHUNT_REPORT gets for each connection. */
#pragma once

#include "stream/conn.h"

bool report_is_wanted(void);

/* Reports what this process has done with it since the last time, if anything. */
void report_connection(struct conn *conn);
