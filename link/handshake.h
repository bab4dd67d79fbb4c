/* How the two ends of a TCP connection find each other and make a channel. */
#pragma once

#include "base/endpoint.h"
#include "link/channel.h"
#include "stats/detail.h"

struct lock;

struct handshake_request {
    union endpoint local; /* of the TCP connection */
    union endpoint peer;
    struct task *task; /* the socket's, which a channel's news wakes */
    struct lock *lock; /* and its lock */
    bool listens;      /* the connecting end listens; the accepting end calls, with back-off */
    uint64_t
        deadline; /* gives up then with REASON_NO_PEER, or with a better reason if it has one */
    uint32_t path_mtu; /* the TCP socket's IP_MTU or IPV6_MTU; 0 if it is not known */

    int traffic_class; /* of its packets on RDMA; -1 for the other end's, or else the system's */

    bool is_brief;    /* its earlier handshakes have gone unanswered: one call, and no retry */
    bool is_expected; /* the other end has answered before, or a rule says that it will */
    bool is_early;    /* the connection is not busy yet, so the other end must be told to answer */
    bool is_forced;   /* a rule demands this carrier, so the connection is reset without it */

    /*
     * An O_PATH descriptor of the TCP socket, as one of the library's, or -1. It shows that this
     * process holds the socket, and gives no access to it.
     */
    int (*open_token)(struct handshake_request *request);

    /* If set, there will be no channel: the carrier only tells the other end so, and why. */
    enum reason refusal;

    /*
     * The carrier may set this before start() or finish() gives a reason: with detail_heard() for
     * one that the other end gave. It counts only if it belongs to that reason.
     */
    enum detail detail;

    /*
     * Sets SO_REUSEADDR on the TCP socket, and puts back what the program chose. Soft-iWARP needs
     * the option while it starts to listen on the same port.
     */
    void (*share_port)(struct handshake_request *request, bool share);

    /* Called once, never from within start(), with a channel or with the reason for none. */
    void (*finish)(struct handshake_request *request, struct channel *channel, enum reason reason);

    void *state; /* the carrier's, until finish() or cancel() */
};

/* All but after_fork() run on the service thread. */
struct handshake_ops {
    /* REASON_NONE if finish() will follow. */
    enum reason (*start)(struct handshake_request *request);

    /* After this the carrier does not touch the request again. */
    void (*cancel)(struct handshake_request *request);

    /*
     * The process has no channel or meeting left, and its credentials or namespaces may change:
     * lets go of every descriptor and task as soon as it can, and starts afresh when next asked.
     */
    void (*rest)(void);

    /*
     * In a forked child: closes and unmaps what it has inherited of all the parent's channels and
     * meetings, without disturbing them, and starts afresh when next asked.
     */
    void (*after_fork)(void);
};
