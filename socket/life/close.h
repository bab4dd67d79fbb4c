/* The end of a connection in this process. */
#pragma once

#include "socket/core/socket.h"

/* The last descriptor is about to be closed. The socket may be free afterwards. */
void close_last_descriptor(struct socket *sock);

/* True if it is shifted, and can now do without its last descriptor until that call. */
bool close_ahead(struct socket *sock);

/* The rest of close_end_call(). */
void close_after_calls(struct socket *sock);

/* Ends a call that `calls` has counted. The socket may be free afterwards. */
static inline void close_end_call(struct socket *sock)
{
    if (UNLIKELY(--sock->calls == 0 && sock->descriptors == 0))
        close_after_calls(sock);
}

/*
 * The three steps of a close at exit. The first tells the peer. The second gives the reader a
 * moment, from `began` on, to take the last bytes, and then acts alone. The third waits until
 * nothing depends on this process. The last two unlock the socket while they wait.
 */
void close_begin(struct socket *sock);
void close_hurry(struct socket *sock, uint64_t began);
void close_finish(struct socket *sock, uint64_t deadline);

/* On the service thread: lets go of a closed connection's socket, once that loses nothing. */
void close_tend(struct socket *sock);

/* Frees it, if it is closed and nothing refers to it any more. It stays locked. */
void close_free_if_done(struct socket *sock);

static inline bool close_report_is_wanted(void)
{
    return settings.report || settings.summary || settings.log;
}

/* Writes its line of the report and of the log, and starts its counts afresh. */
void close_report(struct socket *sock);
