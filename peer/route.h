/* Whether RDMA would bypass something that the kernel does to a connection's packets. */
#pragma once

#include "peer/fib.h"
#include "stats/detail.h"

/* What a connected TCP socket tells of its route. */
struct route_flow {
    struct fib_key key;
    uint32_t mtu; /* 0 from when an option changes the route until the next packet */
    uint32_t advertised_mss;
    bool may_clamp_mss; /* by TCP_MAXSEG, which the kernel does not read back; for the caller to set
                         */
};

struct route_flow route_flow_of(int fd, const union endpoint *local, const union endpoint *peer);

/*
 * DETAIL_NONE if RDMA may carry it, and a detail of REASON_ENCRYPTED if not. One of REASON_SHORT if
 * there will be no answer until the socket has sent a packet. Any other says why there is none.
 */
enum detail route_check(const struct route_flow *flow);
