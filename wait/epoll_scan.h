/* Finds the events of an epoll set: the kernel's, and those of its managed items. */
#pragma once

#include "wait/epoll_set.h"

/* What a look at the hot items does with one that has no event. */
enum scan {
    SCAN_SPINNING, /* leaves it */
    SCAN_AGEING,   /* cools it if it has had none for many waits */
    SCAN_COOLING,  /* cools it */
};

/* These return how many events they have stored. None of them waits. */
int epoll_scan(struct epoll_set *set, struct epoll_event *events, int capacity, enum scan scan);

/* Also asks the kernel, through `fd`; may return a negative errno. */
int epoll_harvest(struct epoll_set *set, int fd, struct epoll_event *events, int capacity,
                  enum scan scan);

/* The same where the kernel has just given `count` events. `transitions` is from before that. */
int epoll_harvest_rest(struct epoll_set *set, struct epoll_event *events, int count, int capacity,
                       unsigned transitions);

/* Whether epoll_scan() would find any. */
bool epoll_has_events(struct epoll_set *set, enum scan scan);

/* After EPOLL_CTL_MOD, with its socket locked. It wakes a thread only if the item has an event. */
void epoll_scan_renew(struct epoll_item *item);

/* Makes the set's descriptor readable exactly if it has an event, now and from now on. */
void epoll_settle(struct epoll_set *set);
void epoll_settle_nested(struct epoll_set *set);

/* After a scan that may have left items hot, for whoever else is asleep. With no lock held. */
void epoll_update_bell(struct epoll_set *set);
