/*
 * A vfork() child has its own descriptors but the parent's memory, so it must change no connection.
 * It marks the sockets that it uses or passes on, and no link comes up until the parent has seen
 * the marks. A socket that has a link is handed back by a thread of the parent's, its attendant.
 */
#pragma once

#include <stdbool.h>

/* The child shares this with the thread that it has suspended. */
extern __thread bool vfork_is_child;

/* False if the child must be a fork()'s. Otherwise vfork_end() is due. */
bool vfork_begin(void);

/* In the parent, once the child has gone its own way. */
void vfork_end(void);

/* While there is a child, no call may take the short way, which would not know it from a thread. */
bool vfork_is_under_way(void);

/* In a child that borrows the parent's memory, for any descriptor. errno is kept. */
void vfork_pass_on(int fd);

void vfork_after_fork(void);
