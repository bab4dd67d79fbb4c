/* What happens to all connections at once: start, exit, exec, and a change of the process's
 * standing. */
#pragma once

#include "base/signals.h"

#include <errno.h>

/* Every entry from the program lies between these two. */
static inline int stream_enter(void)
{
    signals_defer();
    return errno;
}

static inline void stream_leave(int error)
{
    signals_resume();
    errno = error;
}

/* Gets ready for the first TCP socket. False if this thread's sockets are to be left alone. */
bool stream_start(void);
bool stream_is_configured(void);
bool stream_is_inert(void);

/* Not from inside the library, as when a fault's handler exits: this thread may hold any lock. */
bool stream_may_act(void);

/* Whether any connection has a link, or may get one. */
bool stream_is_active(void);

/* Closes every connection, and waits until no byte depends on this process any more. */
void stream_exit(void);

/* These three return whether the matching call after the event is due. errno is kept throughout. */
bool stream_before_exec(void);
void stream_after_failed_exec(void);

/* Hands every link back and ends the library's threads, for a change of credentials or the like. */
bool stream_suspend(void);
void stream_resume(void);

/* The process is about to forbid itself new threads. */
void stream_before_thread_ban(void);

/* Keeps every socket that exists now on TCP for good. */
void stream_abandon_all(void);

/* Gives the library's descriptors back to the program. False if it had none. */
bool stream_vacate(void);

/* For a seccomp filter, under which any system call of the library's own could be fatal. */
void stream_go_inert(void);
