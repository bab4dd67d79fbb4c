/* What the service thread does for a connection, from taking a link on to letting it go. */
#pragma once

#include "stream/conn.h"

/* Gives the connection a task, unless it has one. */
bool tend_enrol(struct conn *conn);

/* On the service thread. If it fails, the connection has been told why, and the link is unused. */
bool tend_engage(struct conn *conn, struct link *link);

/* Engages it without a link, with empty areas of these sizes for a leftover and a backlog. */
bool tend_engage_residue(struct conn *conn, size_t leftover_size, size_t backlog_size);

bool tend_watch_socket(struct conn *conn);

/* Forgets the state of both directions, and frees their areas. */
void tend_clear(struct conn *conn);
