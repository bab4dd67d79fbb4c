/*
 * A software device may leave the sending to a kernel worker, which is often queued on the core of
 * the thread that posted. The message then stays here until that thread gives the core up.
 */
#pragma once

#include <stdbool.h>

/* Set by a link that has left work to such a worker, and cleared by this thread's next wait. */
extern __thread bool worker_may_need_core;
