/* Follows the program as it makes, copies and closes epoll sets. errno is kept. */
#pragma once

#include "wait/epoll_set.h"

void epoll_track(int fd);
void epoll_copied(int fd, int copy);
void epoll_forget(int fd);

/* Forgets every set from `first` to `last`. */
void epoll_forget_range(unsigned first, unsigned last);

/* In a forked child, with every socket locked. */
void epoll_after_fork(void);
