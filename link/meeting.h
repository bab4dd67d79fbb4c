/* How the two ends of a TCP connection find each other and make a link. */
#pragma once

#include "base/endpoint.h"
#include "link/link.h"

struct meeting_request {
    union endpoint local; /* of the TCP connection */
    union endpoint peer;
    bool listens; /* the connecting end listens; the accepting end calls, with back-off */
    uint64_t
        deadline; /* gives up then with REASON_NO_PEER, or with a better reason if it has one */
    uint32_t path_mtu; /* the TCP socket's IP_MTU or IPV6_MTU; 0 if it is not known */

    /* If set, there will be no link: the carrier only tells the other end so, and why. */
    enum reason refusal;

    /*
     * Sets SO_REUSEADDR on the TCP socket, and puts back what the program chose. Soft-iWARP needs
     * the option while it starts to listen on the same port.
     */
    void (*share_port)(struct meeting_request *request, bool share);

    /* Called once, never from within start(), with a link or with the reason for none. */
    void (*finish)(struct meeting_request *request, struct link *link, enum reason reason);

    void *state; /* the carrier's, until finish() or cancel() */
};

/* All but after_fork() run on the service thread. */
struct meeting_ops {
    /* REASON_NONE if finish() will follow. */
    enum reason (*start)(struct meeting_request *request);

    /* After this the carrier does not touch the request again. */
    void (*cancel)(struct meeting_request *request);

    /*
     * The process has no link or meeting left, and its credentials or namespaces may change: lets
     * go of every descriptor and task as soon as it can, and starts afresh when next asked.
     */
    void (*rest)(void);

    /*
     * In a forked child: closes and unmaps what it has inherited of all the parent's links and
     * meetings, without disturbing them, and starts afresh when next asked.
     */
    void (*after_fork)(void);
};
