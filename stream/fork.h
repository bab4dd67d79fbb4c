/* Carries the table across fork(). The caller has deferred signals and paused the service. */
#pragma once

/* From here until one of the other two, no thread is inside a connection. */
void stream_before_fork(void);
void stream_in_parent(void);

/* `between` runs once the connections are the child's, while they are still locked. */
void stream_in_child(void (*between)(void));
