/* Connecting and parting, for queue pairs that the user makes and moves from state to state. */
#include "tests/simcard/card/cm.h"

#include <string.h>

#define REQUEST_ROOM 56
#define REPLY_ROOM 196
#define REJECTION_ROOM 148
#define STATUS_NOBODY_LISTENS 8
#define STATUS_REFUSED 28
#define LATE_ESTABLISHED_FACTOR 10

/* An iWARP handshake that gets no reply ends; a RoCE call outlasts any trial. */
#define IWARP_CALL_TIMEOUT (7 * SECOND)

struct message {
    struct rdma_conn_param parameters;
    uint8_t private_data[UINT8_MAX];
    union endpoint from, to;
};

static const struct rdma_conn_param no_parameters;

static struct packet *compose(struct id *id, const struct rdma_conn_param *parameters, uint8_t room)
{
    struct message message = {*parameters, {0}, *id_source(id), *id_destination(id)};

    REQUIRE(parameters->private_data_len <= room, "%u bytes of private data, where RoCE has %u",
            parameters->private_data_len, room);
    if (parameters->private_data_len > 0)
        memcpy(message.private_data, parameters->private_data, parameters->private_data_len);

    struct packet *const packet = packet_new(&message, sizeof message);

    packet->from = id->number;
    packet->to = id->peer;
    return packet;
}

static void transmit(struct id *id, struct packet *packet, void (*arrive)(struct packet *packet))
{
    const struct id *const peer = id_find(id->peer);

    if (wire_carries(id->device) && !id->is_severed && !(peer && peer->is_severed))
        wire_send(packet, id->last_message = wire_crossing(packet, id->last_message), arrive);
    else
        packet_discard(packet);
}

/* The message stays valid until the next packet is made. */
static const struct message *open_message(struct packet *packet)
{
    struct message *const message = (struct message *)packet->bytes;

    message->parameters.private_data = message->private_data;
    packet_discard(packet);
    return message;
}

static void learn(struct id *id, uint32_t peer, const struct rdma_conn_param *theirs)
{
    id->peer = peer;
    id->peer_queue_pair = theirs->qp_num;
    id->reads_in = theirs->initiator_depth;
    id->reads_out = theirs->responder_resources;
}

/* An iWARP card moves the queue pair itself. */
static void join_iwarp(const struct id *id)
{
    struct queue_pair *const qp = queue_pair_find(id->queue_pair);

    if (!qp || qp->ibv.state == IBV_QPS_ERR)
        return;
    qp->peer = id->peer_queue_pair;
    qp->traffic_class = id->traffic_class;
    qp->reads_in_limit = id->reads_in;
    qp->reads_out_limit = id->reads_out;
    qp->access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    qp->ibv.state = IBV_QPS_RTS;
}

static void on_parting(struct packet *packet)
{
    struct id *const id = id_find(packet->to);
    const int refusal = packet->status == STATUS_REFUSED ? -ECONNRESET : -ECONNREFUSED;
    const int status = card.settings.iwarp ? refusal : packet->status;
    const struct message *const message = open_message(packet);

    if (!id || id->state == ID_ENDED)
        return;

    const enum id_state state = id->state;
    struct queue_pair *const qp = queue_pair_find(id->queue_pair);

    id->state = ID_ENDED;
    if (state == ID_CONNECTED)
        id_announce(id, RDMA_CM_EVENT_DISCONNECTED, 0);
    else if (state != ID_CALLED)
        event_attach(id_announce(id, RDMA_CM_EVENT_REJECTED, status), &message->parameters,
                     REJECTION_ROOM);
    if (card.settings.iwarp && qp && qp->peer)
        queue_pair_fail(qp, IBV_WC_WR_FLUSH_ERR);
}

static void part(struct id *id, const struct rdma_conn_param *parameters)
{
    struct packet *const packet = compose(id, parameters, REJECTION_ROOM);

    packet->status = STATUS_REFUSED;
    id->state = ID_ENDED;
    transmit(id, packet, on_parting);
}

void handshake_abandon(struct id *id)
{
    if (id->state >= ID_CALLING && id->state != ID_ENDED)
        part(id, &no_parameters);
}

static void establish(struct id *id)
{
    struct queue_pair *const qp = queue_pair_find(id->queue_pair);

    if (qp)
        qp->unestablished = false;
    id->state = ID_CONNECTED;
    id_announce(id, RDMA_CM_EVENT_ESTABLISHED, 0);
}

static void on_ready(struct packet *packet)
{
    struct id *const id = id_find(packet->to);

    packet_discard(packet);
    if (id && id->state == ID_ACCEPTED)
        establish(id);
}

/* It is often slower than the first data. */
static void say_ready(struct id *id)
{
    id->state = ID_CONNECTED;
    if (card.settings.delay > 0 && chance_one_in(&card.chance, 2))
        id->last_message = wire_time(0) + LATE_ESTABLISHED_FACTOR * card.settings.delay;
    transmit(id, compose(id, &no_parameters, 0), on_ready);
}

static void on_reply(struct packet *packet)
{
    struct id *const id = id_find(packet->to);
    const uint32_t peer = packet->from;
    const struct message *const message = open_message(packet);
    const enum rdma_cm_event_type type =
        card.settings.iwarp ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE;

    if (!id || id->state != ID_CALLING)
        return;
    learn(id, peer, &message->parameters);
    id->state = ID_ANSWERED;
    event_attach(id_announce(id, type, 0), &message->parameters, REPLY_ROOM);
    if (card.settings.iwarp) {
        join_iwarp(id);
        say_ready(id);
    }
}

static void turn_away(struct packet *packet, const struct message *message)
{
    const struct ibv_context *const device = device_for(&message->to.any);

    ((struct message *)packet->bytes)->parameters = no_parameters;
    packet->to = packet->from;
    packet->status = STATUS_NOBODY_LISTENS;
    if (device && wire_carries(device))
        wire_send(packet, wire_crossing(packet, 0), on_parting);
    else
        packet_discard(packet);
}

static void on_request(struct packet *packet)
{
    const struct message *const message = (const struct message *)packet->bytes;
    struct id *const listener = id_listening_at(&message->to);
    struct id *const caller = id_find(packet->from);

    if (!caller) {
        packet_discard(packet);
        return;
    }
    if (!listener) {
        turn_away(packet, message);
        return;
    }

    struct id *const id = id_new(listener->rdma.channel, listener->rdma.context);
    struct rdma_cm_event *const event = id_announce(id, RDMA_CM_EVENT_CONNECT_REQUEST, 0);

    open_message(packet);
    caller->peer = id->number;
    id->rdma.verbs = id->device = listener->device;
    id->rdma.port_num = 1;
    *id_source(id) = message->to;
    *id_destination(id) = message->from;
    if (card.settings.remaps_ports)
        id_destination(id)->v4.sin_port ^= UINT16_MAX;
    id->state = ID_CALLED;
    id->path_mtu = caller->path_mtu;
    /* As Chelsio's and Intel's drivers do for a listener that has no class. */
    id->tos = listener->traffic_class ? listener->traffic_class : caller->traffic_class;
    id->traffic_class = caller->traffic_class;
    id->retries = message->parameters.retry_count;
    id->ack_timeout = caller->ack_timeout;
    learn(id, caller->number, &message->parameters);
    event->listen_id = &listener->rdma;
    event_attach(event, &message->parameters, REQUEST_ROOM);
}

static void on_timeout(struct packet *packet)
{
    struct id *const id = id_find(packet->from);

    packet_discard(packet);
    if (!id || (id->state != ID_CALLING && id->state != ID_ACCEPTED))
        return;
    id->state = ID_ENDED;
    id_announce(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
}

static void limit_wait(struct id *id)
{
    if (card.settings.iwarp)
        wire_send(compose(id, &no_parameters, 0), clock_now() + IWARP_CALL_TIMEOUT, on_timeout);
}

static bool depths_fit(const struct rdma_conn_param *parameters)
{
    REQUIRE(!card.settings.iwarp ||
                (parameters->initiator_depth > 0 && parameters->responder_resources > 0),
            "some iWARP cards open with a Read of their own, so both depths must be 1 or more");
    return parameters->initiator_depth <= card.settings.max_reads &&
           parameters->responder_resources <= card.settings.max_reads;
}

int rdma_connect(struct rdma_cm_id *rdma, struct rdma_conn_param *parameters)
{
    INSIDE_CARD;
    struct id *const id = id_of(rdma);

    id_stick(id, SIMCARD_CONNECT);
    if (id_is_removed(id))
        return fail_with(ENODEV);
    REQUIRE(id->state == ID_ROUTED, "a connect before the route was resolved");
    /* RoCE only passes the number on, and `shunt doctor` gives 0 in a call that nobody accepts. */
    REQUIRE(queue_pair_find(parameters->qp_num) ||
                (parameters->qp_num == 0 && !card.settings.iwarp),
            "a connect with no queue pair");
    if (!depths_fit(parameters))
        return fail_with(EINVAL);
    id->state = ID_CALLING;
    if (card.settings.iwarp)
        id->traffic_class = id->tos;
    id->queue_pair = parameters->qp_num;
    id->retries = parameters->retry_count;
    transmit(id, compose(id, parameters, REQUEST_ROOM), on_request);
    limit_wait(id);
    return 0;
}

int rdma_accept(struct rdma_cm_id *rdma, struct rdma_conn_param *parameters)
{
    INSIDE_CARD;
    struct id *const id = id_of(rdma);

    id_stick(id, SIMCARD_ACCEPT);

    struct queue_pair *const qp = queue_pair_find(parameters->qp_num);

    REQUIRE(qp, "an accept with no queue pair");
    if (id->state != ID_CALLED || qp->ibv.state == IBV_QPS_ERR || !depths_fit(parameters))
        return fail_with(EINVAL);
    REQUIRE(card.settings.iwarp || qp->ibv.state >= IBV_QPS_RTR, "an accept before RTR");
    id->state = ID_ACCEPTED;
    id->queue_pair = parameters->qp_num;
    id->reads_in = parameters->responder_resources;
    id->reads_out = parameters->initiator_depth;
    qp->unestablished = true;
    if (card.settings.iwarp) {
        id->traffic_class = id->tos;
        qp->must_hear_first = true;
        join_iwarp(id);
    }
    transmit(id, compose(id, parameters, REPLY_ROOM), on_reply);
    limit_wait(id);
    id->in_call = true;
    while (has_quirk(SIMCARD_ACCEPT_WAITS) && id->state == ID_ACCEPTED)
        card_nap();
    id->in_call = false;
    return 0;
}

int rdma_reject(struct rdma_cm_id *rdma, const void *private_data, uint8_t length)
{
    INSIDE_CARD;
    struct id *const id = id_of(rdma);

    if (id->state != ID_CALLED && id->state != ID_ANSWERED)
        return fail_with(EINVAL);
    part(id, &(struct rdma_conn_param){.private_data = private_data, .private_data_len = length});
    return 0;
}

int rdma_establish(struct rdma_cm_id *rdma)
{
    INSIDE_CARD;

    if (id_of(rdma)->state != ID_ANSWERED)
        return fail_with(EINVAL);
    say_ready(id_of(rdma));
    return 0;
}

int rdma_notify(struct rdma_cm_id *rdma, enum ibv_event_type event)
{
    INSIDE_CARD;
    struct id *const id = id_of(rdma);

    if (event != IBV_EVENT_COMM_EST || card.settings.iwarp || id->state != ID_ACCEPTED)
        return fail_with(id->state == ID_CONNECTED ? EISCONN : EINVAL);
    establish(id);
    return 0;
}

/* Remote access is granted only once the depths are known, so a caller needs INIT a second time. */
static int describe_init(const struct id *id, struct ibv_qp_attr *attributes)
{
    if (id->peer_queue_pair)
        attributes->qp_access_flags =
            IBV_ACCESS_REMOTE_WRITE | (id->reads_in > 0 ? IBV_ACCESS_REMOTE_READ : 0);
    return IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
}

static int describe_connection(const struct id *id, struct ibv_qp_attr *attributes)
{
    attributes->path_mtu = id->path_mtu;
    attributes->ah_attr =
        (struct ibv_ah_attr){.is_global = !card.settings.infiniband, .port_num = 1};
    if (card.settings.infiniband)
        attributes->ah_attr.sl = SIMCARD_SERVICE_LEVEL(id->traffic_class);
    else
        attributes->ah_attr.grh.traffic_class = id->traffic_class;
    attributes->dest_qp_num = id->peer_queue_pair;
    attributes->max_dest_rd_atomic = id->reads_in;
    attributes->max_rd_atomic = id->reads_out;
    attributes->timeout = id->ack_timeout;
    attributes->retry_cnt = id->retries;
    if (attributes->qp_state == IBV_QPS_RTR)
        return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
}

int rdma_init_qp_attr(struct rdma_cm_id *rdma, struct ibv_qp_attr *attributes, int *mask)
{
    INSIDE_CARD;
    const struct id *const id = id_of(rdma);
    const enum ibv_qp_state state = attributes->qp_state;

    if (!rdma->verbs || id->state == ID_ENDED)
        return fail_with(EINVAL);
    *attributes = (struct ibv_qp_attr){.qp_state = state, .port_num = 1};
    if (state == IBV_QPS_INIT || (card.settings.iwarp && state == IBV_QPS_RTR))
        *mask = describe_init(id, attributes);
    else if (card.settings.iwarp)
        *mask = IBV_QP_PORT;
    else if (id->peer_queue_pair || id->state == ID_CALLED)
        *mask = describe_connection(id, attributes);
    else
        return fail_with(EINVAL);
    return 0;
}
