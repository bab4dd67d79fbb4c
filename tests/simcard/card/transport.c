/*
 * Sends and Reads on their way. A Send departs, arrives and, on RoCE, is acknowledged; on iWARP it
 * completes as it departs. A Read is served in pieces after all earlier Sends have arrived, and
 * later Sends do not wait for it.
 */
#include "tests/simcard/card/card.h"

#include <string.h>

#define READ_PIECE 65536

static struct queue_pair *working(uint32_t number)
{
    struct queue_pair *const qp = queue_pair_find(number);

    return qp && (qp->ibv.state == IBV_QPS_RTR || qp->ibv.state == IBV_QPS_RTS) ? qp : NULL;
}

/* The queue pair at which a packet arrives, unless it is lost. */
static struct queue_pair *destination(const struct queue_pair *from)
{
    struct queue_pair *const to = working(from->peer);

    return to && to->peer == from->ibv.qp_num && !from->timing_out &&
                   wire_carries(from->ibv.context)
               ? to
               : NULL;
}

/* Whether a message fits the way from one RoCE queue pair to the other. */
static bool passes(const struct queue_pair *from, const struct queue_pair *to, uint32_t length)
{
    if (card.settings.iwarp)
        return true;
    REQUIRE(from->path_mtu == to->path_mtu, "the two ends have different path MTUs");

    const uint32_t largest = MIN(length, mtu_bytes(from->path_mtu));
    const bool fits =
        largest <= card.settings.hop_mtu && largest <= mtu_bytes(device_mtu(to->ibv.context));

    card.counters.oversized_packets += !fits;
    return fits;
}

/* The sender of a packet. If it has failed or gone, so has the packet. */
static struct queue_pair *origin(struct packet *packet)
{
    struct queue_pair *const qp = working(packet->from);

    if (!qp)
        packet_discard(packet);
    return qp;
}

static void give_up(struct packet *packet)
{
    struct queue_pair *const qp = origin(packet);

    if (!qp)
        return;
    queue_pair_fail(qp, (enum ibv_wc_status)packet->status);
    packet_discard(packet);
}

/* RoCE runs out of retries. iWARP's TCP would go on for many minutes. */
static void lose(struct queue_pair *qp, struct packet *packet)
{
    if (card.settings.iwarp || qp->timing_out) {
        packet_discard(packet);
        return;
    }
    qp->timing_out = true;
    packet->status = IBV_WC_RETRY_EXC_ERR;
    wire_send(packet, clock_now() + qp->patience, give_up);
}

static void answer(struct queue_pair *qp, const struct queue_pair *peer, struct packet *packet,
                   void (*arrive)(struct packet *packet))
{
    if (wire_carries(peer->ibv.context))
        wire_send(packet, qp->last_answer = wire_time(qp->last_answer), arrive);
    else
        lose(qp, packet);
}

static void reject(struct queue_pair *qp, struct queue_pair *peer, struct packet *packet,
                   enum ibv_wc_status status)
{
    device_raise(&peer->ibv, IBV_EVENT_QP_ACCESS_ERR);
    queue_pair_fail(peer, IBV_WC_WR_FLUSH_ERR);
    packet->status = status;
    answer(qp, peer, packet, give_up);
}

static void finish(struct queue_pair *qp, uint64_t index)
{
    queue_pair_request(qp, index)->finished = true;
    queue_pair_complete(qp);
}

static void acknowledge(struct packet *packet)
{
    struct queue_pair *const qp = origin(packet);

    if (!qp)
        return;
    finish(qp, packet->index);
    packet_discard(packet);
}

static void hear(struct queue_pair *qp)
{
    qp->must_hear_first = false;
    if (!qp->unestablished)
        return;
    qp->unestablished = false;
    card.counters.early_arrivals++;
    if (!card.settings.iwarp)
        device_raise(&qp->ibv, IBV_EVENT_COMM_EST);
}

static void place(struct queue_pair *qp, const struct packet *packet)
{
    const struct receive_request *const receive =
        &qp->receives[qp->receives_used++ % qp->cap.max_recv_wr];
    const struct ibv_wc wc = {.wr_id = receive->id,
                              .opcode = IBV_WC_RECV,
                              .byte_len = packet->length,
                              .qp_num = qp->ibv.qp_num};

    REQUIRE(memory_allows(qp->ibv.pd, receive->piece.lkey, receive->piece.addr, packet->length, 0),
            "a receive buffer was deregistered while it was posted");
    if (packet->length > 0)
        memcpy((void *)(uintptr_t)receive->piece.addr, packet->bytes, packet->length);
    completion_add(qp->ibv.recv_cq, &wc, NULL, 0, packet->solicited);
}

static const char *lack_of_room(const struct queue_pair *qp, uint32_t length)
{
    if (qp->receives_used == qp->receives_posted)
        return "a Send found no receive posted";
    if (qp->receives[qp->receives_used % qp->cap.max_recv_wr].piece.length < length)
        return "a Send found too small a receive";
    return NULL;
}

static void show_to_tap(struct packet *packet)
{
    struct simcard_message message = {packet->from, packet->to, packet->bytes, packet->length};

    card.tap(&message);
    packet->length = MIN(packet->length, message.length);
}

static void deliver(struct packet *packet)
{
    struct queue_pair *const qp = origin(packet);

    if (!qp)
        return;
    if (card.tap && destination(qp))
        show_to_tap(packet);

    struct queue_pair *const peer = destination(qp);

    if (!peer || !passes(qp, peer, packet->length)) {
        lose(qp, packet);
        return;
    }

    const char *const fault = lack_of_room(peer, packet->length);

    if (fault) {
        REQUIRE(qp->excused || peer->excused, "%s", fault);
        reject(qp, peer, packet, IBV_WC_REM_INV_REQ_ERR);
        return;
    }
    card.counters.overtaken_reads += qp->last_read > packet->due && qp->reads_out > 0;
    hear(peer);
    place(peer, packet);
    if (card.settings.iwarp)
        packet_discard(packet);
    else
        answer(qp, peer, packet, acknowledge);
}

static void check_source(const struct queue_pair *qp, const struct packet *packet)
{
    const struct send_request *const request = queue_pair_request(qp, packet->index);
    const uint8_t *posted = packet->bytes;

    if (request->wr.send_flags & IBV_SEND_INLINE)
        return;
    for (int i = 0; i < request->wr.num_sge; i++) {
        const struct ibv_sge *const piece = &request->pieces[i];

        REQUIRE(memory_allows(qp->ibv.pd, piece->lkey, piece->addr, piece->length, 0),
                "a send buffer was deregistered before its completion");
        REQUIRE(packet->due == 0 ||
                    memcmp((const void *)(uintptr_t)piece->addr, posted, piece->length) == 0,
                "a send buffer was changed before its completion");
        posted += piece->length;
    }
}

static void depart(struct packet *packet)
{
    struct queue_pair *const qp = origin(packet);

    if (!qp)
        return;
    check_source(qp, packet);
    if (card.settings.iwarp)
        finish(qp, packet->index);
    wire_send(packet, qp->last_arrival = wire_time(qp->last_arrival), deliver);
}

static bool may_read(const struct queue_pair *peer, const struct send_request *request)
{
    /* Only RoCE promises not to look at the key of an empty Read. */
    if (request->length == 0 && !card.settings.iwarp)
        return true;
    return peer->reads_in_limit > 0 &&
           simcard_reaches(peer->ibv.qp_num, request->wr.wr.rdma.rkey,
                           request->wr.wr.rdma.remote_addr, request->length, false);
}

static void copy_piece(const struct send_request *request, struct packet *packet)
{
    const uint32_t length = MIN(request->length - packet->length, READ_PIECE);

    if (length > 0)
        memcpy((char *)(uintptr_t)request->pieces[0].addr + packet->length,
               (const char *)(uintptr_t)request->wr.wr.rdma.remote_addr + packet->length, length);
    packet->length += length;
}

/* The packet's length counts the bytes that have been read. */
static void serve_read(struct packet *packet)
{
    struct queue_pair *const qp = origin(packet);

    if (!qp)
        return;

    const struct send_request *const request = queue_pair_request(qp, packet->index);
    const struct ibv_sge *const sink = request->pieces;
    struct queue_pair *const peer = destination(qp);

    if (!peer || !wire_carries(peer->ibv.context) || !passes(peer, qp, request->length)) {
        lose(qp, packet);
        return;
    }
    hear(peer);
    REQUIRE(qp->reads_out <= peer->reads_in_limit || qp->excused || peer->excused,
            "%u Reads in flight, where the peer serves %u", qp->reads_out, peer->reads_in_limit);
    REQUIRE(!request->length || memory_allows(qp->ibv.pd, sink->lkey, sink->addr, sink->length, 0),
            "the sink of a Read was deregistered before its completion");
    if (!may_read(peer, request)) {
        card.counters.access_errors++;
        reject(qp, peer, packet, IBV_WC_REM_ACCESS_ERR);
        return;
    }
    copy_piece(request, packet);
    if (packet->length < request->length) {
        wire_send(packet, qp->last_read = wire_time(qp->last_read), serve_read);
        return;
    }
    qp->reads_out--;
    finish(qp, packet->index);
    packet_discard(packet);
    transport_start(qp);
}

static void depart_read(struct packet *packet)
{
    struct queue_pair *const qp = origin(packet);

    if (!qp)
        return;
    qp->last_read = wire_time(MAX(qp->last_read, qp->last_arrival));
    if (qp->last_read != 0)
        qp->last_read += chance_below(&card.chance, 2 * card.settings.delay);
    wire_send(packet, qp->last_read, serve_read);
}

static bool must_wait(const struct queue_pair *qp, const struct send_request *request)
{
    if (request->wr.opcode == IBV_WR_RDMA_READ)
        return qp->reads_out >= qp->reads_out_limit;
    return (request->wr.send_flags & IBV_SEND_FENCE) && qp->reads_out > 0;
}

void transport_start(struct queue_pair *qp)
{
    while (qp->started < qp->posted && !must_wait(qp, queue_pair_request(qp, qp->started))) {
        const struct send_request *const request = queue_pair_request(qp, qp->started);
        const bool is_read = request->wr.opcode == IBV_WR_RDMA_READ;
        struct packet *const packet = request->waiting;

        packet->from = qp->ibv.qp_num;
        packet->to = qp->peer;
        packet->index = qp->started++;
        qp->reads_out += is_read;
        qp->last_departure = wire_time(qp->last_departure);
        wire_send(packet, qp->last_departure, is_read ? depart_read : depart);
    }
}

static void close_connection(struct packet *packet)
{
    struct queue_pair *const qp = working(packet->to);

    if (qp)
        queue_pair_fail(qp, IBV_WC_WR_FLUSH_ERR);
    packet_discard(packet);
}

void transport_hang_up(struct queue_pair *qp)
{
    if (!card.settings.iwarp || qp->ibv.state != IBV_QPS_RTS || !qp->peer)
        return;
    cm_disconnected(qp->ibv.qp_num);
    if (!wire_carries(qp->ibv.context))
        return;

    struct packet *const packet = packet_new(NULL, 0);

    packet->to = qp->peer;
    wire_send(packet, wire_time(qp->last_arrival), close_connection);
}
