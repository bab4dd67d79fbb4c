/* Whether the library is at work in this process, and for this thread. */
#pragma once

#include <stdbool.h>

/* Gets ready for the first TCP socket. False if this thread's sockets are to be left alone. */
bool start_library(void);

/* Not from inside the library, as when a fault's handler exits: this thread may hold any lock. */
bool start_may_act(void);

/* An inert library makes no call of its own, for good. */
bool start_is_inert(void);
void start_go_inert(void);
