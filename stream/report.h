/* The line that SHUNT_REPORT gets for each connection. */
#pragma once

#include "stream/conn.h"

static inline bool report_is_wanted(void)
{
    return settings.report || settings.summary;
}

/* Reports what this process has done with it since the last time, if anything. */
void report_connection(struct conn *conn);
