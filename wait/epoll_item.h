/* A tracked socket's place in an epoll set. Unless it says otherwise, the connection is locked. */
#pragma once

#include "wait/epoll_set.h"

/* epoll_ctl(), for any descriptors. */
int epoll_control(int set_fd, int operation, int fd, struct epoll_event *event);

void epoll_item_free(struct epoll_item *item);

/* With no lock held: a child's first use of its parent's set is a use of every socket in it. */
void epoll_adopt_inherited(struct epoll_set *set);

void epoll_items_after_fork(void);
