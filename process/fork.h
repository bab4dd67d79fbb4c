/* Carries the table across fork(). The caller has deferred signals and paused the service. */
#pragma once

/* From here until one of the other two, no thread is inside a socket. */
void fork_prepare(void);
void fork_in_parent(void);

/* `between` runs once the sockets are the child's, while they are still locked. */
void fork_in_child(void (*between)(void));
