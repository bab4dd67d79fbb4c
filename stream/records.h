/* Keeps each connection's record where `shunt stat` finds it: see base/record.h. */
#pragma once

#include "stream/conn.h"

/* If there is no room the record stays private, and only the report shows it. */
void records_publish(struct conn *conn);
void records_withdraw(struct conn *conn);

/* A copy, with the reason that a user should see. */
struct record records_snapshot(const struct conn *conn);

/* Gives the file's descriptor up. The process disappears from `shunt stat`. */
void records_hide(void);

/* The file is the parent's. The child counts from zero, in a file of its own. */
void records_after_fork(void);
void records_restart(struct conn *conn);
