/* Route lookups in the kernel, over rtnetlink. They need no privilege and wait for no lock. */
#pragma once

#include "base/endpoint.h"

#include <sys/types.h>

/* What the kernel's rules and tables select by. Zero leaves a field out. */
struct fib_key {
    union endpoint from;
    union endpoint to;
    uint32_t device;
    uint32_t mark;
    uid_t user;
    uint8_t protocol; /* the ports count only with this */
    uint8_t tos;
};

/* The route as it is before any IPsec policy applies. */
struct fib_route {
    uint32_t table;
    uint32_t device;
    uint8_t gateway[sizeof(sa_family_t) + sizeof(struct in6_addr)];
    uint32_t mtu; /* 0 for the device's */
    bool is_learnt;
    bool is_local;
    bool encapsulates;
    bool sets_mss;
};

/* A socket for the lookups, or -1 with errno set. */
int fib_open(void);

/* Both give 0 or an errno. */
int fib_lookup(int fib, const struct fib_key *key, struct fib_route *route);

/* As fib_lookup(), but a local address yields the device that has it, and not loopback. */
int fib_match(int fib, const struct fib_key *key, struct fib_route *route);
