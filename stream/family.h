/* The bell by which a process asks its relatives' service threads to look at their shares. */
#pragma once

#include <stdbool.h>

/* Before a fork, so that both sides have it. */
bool family_open(void);
void family_close(void);

void family_ring(void);

/* While heeded at least once, a ring wakes the task of each connection that is wanted. */
bool family_heed(void);
void family_ignore(void);

void family_after_fork(void);
