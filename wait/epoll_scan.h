/* Finds the events of an epoll set: the kernel's, and those of its managed items. */
#pragma once

#include "wait/epoll_set.h"

/* What a look at the hot items does with one that has no event. */
enum scan {
    SCAN_SPINNING, /* leaves it */
    SCAN_AGEING,   /* cools it if it has had none for many waits */
    SCAN_COOLING,  /* cools it */
};

/* These return how many events they have stored. Neither waits. */
int epoll_scan(struct epoll_set *set, struct epoll_event *events, int capacity, enum scan scan);

/* Also asks the kernel, through `fd`; may return a negative errno. */
int epoll_harvest(struct epoll_set *set, int fd, struct epoll_event *events, int capacity,
                  enum scan scan);

/* Makes the set's descriptor readable exactly if it has an event, now and from now on. */
void epoll_settle(struct epoll_set *set);
void epoll_settle_nested(struct epoll_set *set);

/* Removes the library's own events from the kernel's answer. Returns how many are left. */
int epoll_strip_tag(struct epoll_event *events, int count);
