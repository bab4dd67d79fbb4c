/*
 * Requests leave in order. A Send or Write departs, arrives and is acknowledged. On RoCE that
 * completes it; on iWARP it completes as it departs. A long Write lands piece by piece.
 */
#include "tests/simcard/card/path.h"

#include <string.h>

static void acknowledge(struct packet *packet)
{
    struct queue_pair *const qp = path_origin(packet);

    if (!qp)
        return;
    qp->in_flight -= packet->payload;
    if (!card.settings.iwarp)
        queue_pair_finish(qp, packet->index);
    packet_discard(packet);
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
        card_copy((void *)(uintptr_t)receive->piece.addr, packet->bytes, packet->length);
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

static void fail_receive(struct queue_pair *qp)
{
    const struct ibv_wc wc = {.wr_id = qp->receives[qp->receives_used++ % qp->cap.max_recv_wr].id,
                              .status = IBV_WC_LOC_LEN_ERR,
                              .qp_num = qp->ibv.qp_num};

    completion_add(qp->ibv.recv_cq, &wc, NULL, 0, false);
}

static void show_to_tap(struct packet *packet)
{
    struct simcard_message message = {packet->from, packet->to, packet->bytes, packet->length};

    card.tap(&message);
    packet->length = MIN(packet->length, message.length);
}

static enum ibv_wc_status take_send(const struct queue_pair *qp, struct queue_pair *peer,
                                    const struct packet *packet)
{
    const char *const fault = lack_of_room(peer, packet->length);

    if (fault) {
        REQUIRE(qp->excused || peer->excused, "%s", fault);
        if (peer->receives_used < peer->receives_posted)
            fail_receive(peer);
        return IBV_WC_REM_INV_REQ_ERR;
    }
    path_hear(peer);
    place(peer, packet);
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status take_write(struct queue_pair *peer, const struct packet *packet)
{
    const uint64_t address = packet->address + packet->offset;

    if (path_needs_key(packet->piece) &&
        !simcard_reaches(peer->ibv.qp_num, packet->key, address, packet->piece, true)) {
        card.counters.access_errors++;
        return IBV_WC_REM_ACCESS_ERR;
    }
    path_hear(peer);
    if (packet->piece > 0)
        card_copy((void *)(uintptr_t)address, packet->bytes + packet->offset, packet->piece);
    return IBV_WC_SUCCESS;
}

static void deliver(struct packet *packet)
{
    struct queue_pair *const qp = path_origin(packet);

    if (!qp)
        return;
    if (card.tap && !packet->is_write && path_destination(qp))
        show_to_tap(packet);

    struct queue_pair *const peer = path_destination(qp);

    if (!peer || !path_passes(qp, peer, packet->length)) {
        path_lose(qp, packet);
        return;
    }

    const enum ibv_wc_status status =
        packet->is_write ? take_write(peer, packet) : take_send(qp, peer, packet);

    if (status != IBV_WC_SUCCESS) {
        path_reject(qp, peer, packet, status);
        return;
    }
    card.counters.overtaken_reads += qp->last_read > packet->due && qp->reads_out > 0;
    if (packet->is_partial)
        packet_discard(packet);
    else if (card.settings.iwarp && card.settings.round_trip == 0)
        acknowledge(packet);
    else
        path_answer(qp, peer, packet, acknowledge);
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

static void launch(struct queue_pair *qp, struct packet *packet)
{
    wire_send(packet, qp->last_arrival = wire_crossing(packet, qp->last_arrival), deliver);
}

static void launch_part(struct queue_pair *qp, const struct packet *write)
{
    struct packet *const part = packet_new(write->bytes + write->offset, write->piece);

    part->from = write->from;
    part->to = write->to;
    part->due = write->due;
    part->is_write = part->is_partial = true;
    part->key = write->key;
    part->address = write->address + write->offset;
    part->piece = write->piece;
    launch(qp, part);
}

/* The next piece of a Send or Write has left the port. */
static void emit(struct queue_pair *qp, struct packet *packet)
{
    if (packet->offset + packet->piece < packet->length) {
        if (packet->is_write)
            launch_part(qp, packet);
        packet->offset += packet->piece;
        list_prepend(&qp->outgoing, &packet->node);
        return;
    }
    check_source(qp, packet);
    if (card.settings.iwarp)
        queue_pair_finish(qp, packet->index);
    launch(qp, packet);
}

static void drain(struct queue_pair *qp);

static void on_piece_sent(struct packet *packet)
{
    struct queue_pair *const qp = path_origin(packet);

    if (!qp)
        return;
    qp->is_at_port = false;
    qp->last_sent = packet->due;
    emit(qp, packet);
    drain(qp);
}

static void send_piece(struct queue_pair *qp, struct packet *packet)
{
    const uint32_t left = packet->length - packet->offset;

    qp->is_at_port = port_is_limited();
    packet->piece = qp->is_at_port || (packet->is_write && packet->due) ? path_piece(left) : left;
    if (qp->is_at_port)
        port_send(qp, packet, on_piece_sent);
    else
        emit(qp, packet);
}

static void work_locally(struct queue_pair *qp, struct packet *packet, const struct ibv_send_wr *wr)
{
    if (wr->opcode == IBV_WR_BIND_MW)
        window_bind(qp, packet);
    else
        window_invalidate(qp, wr->invalidate_rkey);
    queue_pair_finish(qp, packet->index);
    packet_discard(packet);
}

static void drain(struct queue_pair *qp)
{
    while (!qp->is_at_port && qp->outgoing.first) {
        struct packet *const packet = packet_take(&qp->outgoing);
        const struct ibv_send_wr *const wr = &queue_pair_request(qp, packet->index)->wr;

        packet->due = MAX(packet->due, qp->last_sent);
        if (wr->opcode == IBV_WR_RDMA_READ)
            read_launch(qp, packet);
        else if (opcode_is_local(wr->opcode))
            work_locally(qp, packet, wr);
        else
            send_piece(qp, packet);
    }
}

static void depart(struct packet *packet)
{
    struct queue_pair *const qp = path_origin(packet);

    if (!qp)
        return;
    if (packet->due == 0 && (port_is_limited() || qp->last_sent != 0))
        packet->due = clock_now();
    list_append(&qp->outgoing, &packet->node);
    drain(qp);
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
        struct packet *const packet = request->waiting;

        packet->from = qp->ibv.qp_num;
        packet->to = qp->peer;
        packet->index = qp->started++;
        packet->payload = request->length;
        qp->reads_out += request->wr.opcode == IBV_WR_RDMA_READ;
        qp->last_departure = wire_time(qp->last_departure);
        wire_send(packet, qp->last_departure, depart);
    }
}

static void close_connection(struct packet *packet)
{
    struct queue_pair *const qp = path_end(packet->to);

    if (qp && !qp->is_severed)
        queue_pair_fail(qp, IBV_WC_WR_FLUSH_ERR);
    packet_discard(packet);
}

void transport_hang_up(struct queue_pair *qp)
{
    if (!card.settings.iwarp || qp->ibv.state != IBV_QPS_RTS || !qp->peer)
        return;
    cm_disconnected(qp->ibv.qp_num);
    if (!path_carries(qp))
        return;

    struct packet *const packet = packet_new(NULL, 0);

    packet->to = qp->peer;
    wire_send(packet, wire_crossing(packet, qp->last_arrival), close_connection);
}
