/* A tracked socket's place in an epoll set. Unless it says otherwise, the connection is locked. */
#pragma once

#include "wait/epoll_set.h"

/* NULL if memory is short. */
struct epoll_item *epoll_item_make(struct socket *sock, struct epoll_set *set, int fd,
                                   const struct epoll_event *event);
void epoll_item_free(struct epoll_item *item);

/* The item that is this one of a connection's watchers, or NULL for a sleeping thread. */
struct epoll_item *epoll_item_of(struct list_node *node);

/* The real epoll_ctl() for the item. */
int epoll_item_tell_kernel(struct epoll_item *item, int operation);

/* The same, with the same outcome whether or not another process has left the item in the set. */
int epoll_item_assert(struct epoll_item *item, int operation);

/* These take the item out of the kernel's set, which fails for lack of descriptors, and back. */
bool epoll_item_manage(struct epoll_item *item);
void epoll_item_give_to_kernel(struct epoll_item *item);

/* With no lock held: a child's first use of its parent's set is a use of every socket in it. */
void epoll_adopt_inherited(struct epoll_set *set);

void epoll_items_after_fork(void);
