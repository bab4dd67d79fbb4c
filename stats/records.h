/* Keeps each connection's record where `shunt stat` finds it: see base/record.h. */
#pragma once

#include "base/os/log.h"
#include "base/record.h"
#include "stats/detail.h"

#include <stdbool.h>
#include <stddef.h>

struct stats {
    struct record *record; /* the published one, or `own` */
    struct record own;     /* its addresses, role and reason are right in either case */
};

static inline void records_explain(struct record *record, enum detail detail)
{
    record->reason = (uint8_t)detail_reason(detail);
    record->detail = (uint16_t)detail;
}

/*
 * If there is no room the record stays private, and only the report shows it. A new connection is
 * worth another try at making the file.
 */
void records_publish(struct stats *stats, int fd, bool is_new);

/* Gives its place in the file up, and with it the counts. */
void records_release(struct stats *stats);

/*
 * The process's totals. Any thread may count, under any lock. A forked child starts from 0, so it
 * does not count what it lets go of its parent's.
 */
void records_count_peers(enum carrier carrier, int change);
void records_count_pinned(ptrdiff_t change);
void records_count_shift(enum carrier carrier);
void records_count_return(enum reason reason);
void records_note_unwritten(enum log_file file, int error);

/* Gives the file's descriptor up. The process is out of `shunt stat` until it has a new one. */
void records_hide(void);

/* Between these no file is made, since it could take a number that the program is about to. */
void records_hold(void);
void records_resume(void);

/* The file is the parent's. The child counts from zero, in a file of its own. */
void records_after_fork(void);
void records_restart(struct stats *stats);
