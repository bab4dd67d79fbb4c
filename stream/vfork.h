/*
 * A vfork() child has its own descriptors but the parent's tables, so it can hand no socket back.
 * It need not, while all are on TCP: it marks those that it passes on, and no link comes up until
 * the parent has seen the marks.
 */
#pragma once

#include <stdbool.h>

/* False if a socket has a link, so that the child must be a fork()'s. Otherwise the next is due. */
bool vfork_begin(void);

/* In the parent, once the child has gone its own way. */
void vfork_end(void);

/* In the child, for any descriptor. */
void vfork_mark(int fd);
