/* What the two halves of the connection manager share. */
#pragma once

#include "base/endpoint.h"
#include "tests/simcard/card/card.h"

enum id_state {
    ID_IDLE,
    ID_BOUND,
    ID_LISTENING,
    ID_ADDRESSED,
    ID_ROUTED,
    ID_CALLING,
    ID_ANSWERED, /* a RoCE caller that has its response, and must yet establish */
    ID_CALLED,
    ID_ACCEPTED,
    ID_CONNECTED,
    ID_ENDED,
};

struct id {
    struct rdma_cm_id rdma;
    struct ibv_context *device; /* the user may change `rdma.verbs` */
    struct list_node node;
    uint32_t number;
    enum id_state state;
    bool owns_port;
    bool is_severed; /* by a failover */
    bool in_call;    /* a thread is blocked in one */
    enum ibv_mtu path_mtu;
    unsigned unacknowledged_events;
    uint8_t ack_timeout;
    uint8_t tos;           /* as the user has set it */
    uint8_t traffic_class; /* in force: RoCE's is fixed with the route, iWARP's with the call */
    uint64_t last_message;

    uint32_t peer;
    uint32_t queue_pair, peer_queue_pair;
    uint8_t reads_in, reads_out, retries;
};

static inline struct id *id_of(struct rdma_cm_id *rdma)
{
    return CONTAINER_OF(rdma, struct id, rdma);
}

static inline union endpoint *id_source(struct id *id)
{
    return (union endpoint *)&id->rdma.route.addr.src_storage;
}

static inline union endpoint *id_destination(struct id *id)
{
    return (union endpoint *)&id->rdma.route.addr.dst_storage;
}

/* For the calls of librdmacm, which give -1 and errno. */
static inline int fail_with(int error)
{
    errno = error;
    return -1;
}

struct id *id_new(struct rdma_event_channel *channel, void *context);
struct id *id_find(uint32_t number);
struct id *id_listening_at(const union endpoint *address);
bool id_is_removed(const struct id *id);

/* On iWARP, blocks for as long as the settings have that call stuck. */
void id_stick(struct id *id, enum simcard_call call);

/* Queues an event. Until the card is left, its parameters may be filled in. */
struct rdma_cm_event *id_announce(struct id *id, enum rdma_cm_event_type type, int status);

/* Copies private data into an event, and pads it with zeroes to `room` as RoCE does. */
void event_attach(struct rdma_cm_event *event, const struct rdma_conn_param *parameters,
                  uint8_t room);

/* Tells the other end, if there is one, that this id is going. */
void handshake_abandon(struct id *id);
