/* The end of a connection in this process. */
#pragma once

#include "stream/conn.h"

/* The last descriptor is about to be closed. The connection may be free afterwards. */
void conn_lose_last_descriptor(struct conn *conn);

/* Ends a call that `calls` has counted. The connection may be free afterwards. */
void conn_end_call(struct conn *conn);

/* Tells the peer, or hands back if another process may hold the socket. Does not wait. */
void conn_close(struct conn *conn);

/* Whether a closed connection's bytes still depend on this process keeping the socket open. */
bool conn_needs_socket(const struct conn *conn);

/* Reports a closed connection, and never touches its socket again. */
void conn_let_go(struct conn *conn);

/* From now on the library reaches the socket through `fd`, which may be -1. */
void conn_move(struct conn *conn, int fd);
