/*
 * Reads are served one after another and in pieces, once all earlier Sends and Writes have arrived.
 * Later ones do not wait for them. A packet's offset counts the bytes that have been read.
 */
#include "tests/simcard/card/path.h"

static void serve(struct packet *packet);

static void complete(struct packet *packet)
{
    struct queue_pair *const qp = path_origin(packet);

    if (!qp)
        return;
    qp->reads_out--;
    qp->in_flight -= packet->payload;
    queue_pair_finish(qp, packet->index);
    packet_discard(packet);
    transport_start(qp);
}

static void serve_after(struct queue_pair *qp, struct packet *packet, uint64_t time)
{
    wire_send(packet, wire_time(time), serve);
    qp->last_read = MAX(qp->last_read, packet->due);
}

static void on_piece_sent(struct packet *packet)
{
    struct queue_pair *const qp = path_origin(packet);

    if (!qp)
        return;
    if (packet->offset < packet->payload) {
        serve_after(qp, packet, packet->due);
        return;
    }

    struct packet *const next = packet_take(&qp->unserved);

    qp->is_being_served = next != NULL;
    if (next)
        serve_after(qp, next, MAX(next->due, packet->due));
    if (card.settings.round_trip > 0)
        wire_send(packet, wire_crossing(packet, 0), complete);
    else
        complete(packet);
}

static bool may_read(const struct queue_pair *peer, const struct send_request *request)
{
    if (!path_needs_key(request->length))
        return true;
    return peer->reads_in_limit > 0 &&
           simcard_reaches(peer->ibv.qp_num, request->wr.wr.rdma.rkey,
                           request->wr.wr.rdma.remote_addr, request->length, false);
}

static void copy_piece(const struct send_request *request, struct packet *packet)
{
    packet->piece = path_piece(request->length - packet->offset);
    if (packet->piece > 0)
        card_copy((char *)(uintptr_t)request->pieces[0].addr + packet->offset,
                  (const char *)(uintptr_t)request->wr.wr.rdma.remote_addr + packet->offset,
                  packet->piece);
    packet->offset += packet->piece;
}

static void serve(struct packet *packet)
{
    struct queue_pair *const qp = path_origin(packet);

    if (!qp)
        return;

    const struct send_request *const request = queue_pair_request(qp, packet->index);
    const struct ibv_sge *const sink = request->pieces;
    struct queue_pair *const peer = path_destination(qp);

    if (!peer || !path_carries(peer) || !path_passes(peer, qp, request->length)) {
        path_lose(qp, packet);
        return;
    }
    path_hear(peer);
    REQUIRE(qp->reads_out <= peer->reads_in_limit || qp->excused || peer->excused,
            "%u Reads in flight, where the peer serves %u", qp->reads_out, peer->reads_in_limit);
    REQUIRE(!request->length || memory_allows(qp->ibv.pd, sink->lkey, sink->addr, sink->length, 0),
            "the sink of a Read was deregistered before its completion");
    if (!may_read(peer, request)) {
        card.counters.access_errors++;
        path_reject(qp, peer, packet, IBV_WC_REM_ACCESS_ERR);
        return;
    }
    copy_piece(request, packet);
    if (port_is_limited())
        port_send(peer, packet, on_piece_sent);
    else
        on_piece_sent(packet);
}

static void arrive(struct packet *packet)
{
    struct queue_pair *const qp = path_origin(packet);

    if (!qp)
        return;
    if (qp->is_being_served) {
        list_append(&qp->unserved, &packet->node);
        return;
    }
    qp->is_being_served = true;
    serve(packet);
}

void read_launch(struct queue_pair *qp, struct packet *packet)
{
    qp->last_read = wire_crossing(packet, MAX(qp->last_read, qp->last_arrival));
    if (card.settings.delay > 0)
        qp->last_read += chance_below(&card.chance, 2 * card.settings.delay);
    wire_send(packet, qp->last_read, arrive);
}
