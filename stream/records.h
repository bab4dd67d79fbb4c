/* Keeps each connection's record where `shunt stat` finds it: see base/record.h. */
#pragma once

#include "stream/conn.h"

/* If there is no room the record stays private, and only the report shows it. */
void records_publish(struct conn *conn);

/* The same for a new connection, which is worth another try at making the file. */
void records_publish_new(struct conn *conn);

/* Gives its place in the file up. The counts are lost. */
void records_release(struct conn *conn);

/* Fills in the local address, unless it is known. */
void records_locate(struct conn *conn);

/* A copy, with the reason that a user should see. */
struct record records_snapshot(const struct conn *conn);

/* Gives the file's descriptor up. The process is out of `shunt stat` until it has a new one. */
void records_hide(void);

/* Between these no file is made, since it could take a number that the program is about to. */
void records_hold(void);
void records_resume(void);

/* The file is the parent's. The child counts from zero, in a file of its own. */
void records_after_fork(void);
void records_restart(struct conn *conn);
