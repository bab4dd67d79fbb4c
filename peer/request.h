/* What a socket asks for, when it wants a channel. */
#pragma once

#include "base/list.h"
#include "config/config.h"
#include "link/handshake.h"
#include "peer/route.h"
#include "shm/folder/visit.h"

struct peer_request {
    struct handshake_request handshake;
    enum use use;
    bool is_long_shot; /* earlier handshakes for this connection have gone unanswered */
    bool is_known;     /* the other end has answered before */
    bool is_invited;   /* the other end has said that it listens */
    uint64_t network;  /* the cookie of the socket's namespace, or failing that its inode */

    /* Called only where RDMA is the carrier. */
    struct route_flow (*describe_route)(struct peer_request *request);

    /* For a peer in another network namespace. The socket withdraws its notice when it goes. */
    struct shm_notice *notice;
    struct shm_tally (*take_tally)(struct peer_request *request);

    /* One carrier has failed, and the handshake goes on with another. */
    void (*explain)(struct peer_request *request, enum detail detail);

    /* The rest is this folder's. */
    const struct handshake_ops *carrier; /* while the handshake is with one */
    bool follows_socket_class;           /* no setting or rule names one */
    struct search *search;
    bool wants_folder; /* shared memory is allowed, and the far socket is not in this namespace */
    bool has_folder;
    bool tries_rdma;
    struct list_node place; /* in the queue */
};
