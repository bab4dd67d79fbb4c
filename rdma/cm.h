/* Listening, calling and answering with rdma_cm. On the service thread, but for cm_connect(). */
#pragma once

#include "base/endpoint.h"
#include "rdma/library.h"

#include <stddef.h>

/* What every transport carries in a request. */
#define CM_DATA_SIZE 56

enum cm_event_type {
    CM_ADDRESS_RESOLVED,
    CM_ROUTE_RESOLVED,
    CM_REQUEST,
    CM_ACCEPTED, /* InfiniBand and RoCE only: the caller goes on with cm_establish() */
    CM_ESTABLISHED,
    CM_REFUSED,
    CM_NO_DEVICE, /* none reaches that address, or it has been removed */
    CM_ENDED,     /* disconnected, or never answered */
};

struct cm_event {
    enum cm_event_type type;
    struct rdma_cm_id *request; /* for cm_adopt() or cm_refuse() */
    uint32_t peer_queue_pair;   /* InfiniBand and RoCE only */
    uint8_t read_depth;
    uint8_t data[CM_DATA_SIZE]; /* the peer's private data, padded with zeros */
};

/* A listener or one end of a connection. `handle` may close any id, this one included. */
struct cm_id {
    struct rdma_cm_id *id;
    void (*handle)(struct cm_id *cm, const struct cm_event *event);
};

struct cm_offer {
    uint32_t queue_pair;
    uint8_t read_depth;
    const void *data;
    uint8_t length;
};

/* Keeps the event channel open until cm_release(). Loads the libraries if need be. */
enum reason cm_hold(void);
void cm_release(void);

/* Forgets that the host had no device. */
void cm_look_again(void);

/* In a forked child. */
void cm_after_fork(void);

/* Each of these needs a hold, and returns 0 or an errno. The id stays open if a later one fails. */
int cm_bind(struct cm_id *cm, const union endpoint *local);
int cm_listen(struct cm_id *cm);
int cm_resolve_address(struct cm_id *cm, const union endpoint *peer);
int cm_resolve_route(struct cm_id *cm);
int cm_accept(struct cm_id *cm, const struct cm_offer *offer);
int cm_establish(struct cm_id *cm);

/* From any thread. Soft-iWARP blocks in it for as long as a TCP connect takes. */
int cm_connect(struct cm_id *cm, const struct cm_offer *offer);

/* Makes `id`, from a request or from another cm_id that then forgets it, report to `cm`. */
void cm_adopt(struct cm_id *cm, struct rdma_cm_id *id);

/* Refuses a request that was not adopted, and closes its id. */
void cm_refuse(struct rdma_cm_id *request, const void *data, uint8_t length);

/* Tells the handshake that the peer's messages have started to arrive. */
void cm_heard_early(struct cm_id *cm);

/* Disconnects too. Does nothing if the id is not open. */
void cm_close(struct cm_id *cm);

void cm_addresses(const struct rdma_cm_id *id, union endpoint *local, union endpoint *peer);
