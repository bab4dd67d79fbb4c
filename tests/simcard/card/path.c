/* The way between two queue pairs, and how a sender learns that it has failed. */
#include "tests/simcard/card/path.h"

struct queue_pair *path_end(uint32_t number)
{
    struct queue_pair *const qp = queue_pair_find(number);

    return qp && (qp->ibv.state == IBV_QPS_RTR || qp->ibv.state == IBV_QPS_RTS) ? qp : NULL;
}

bool path_carries(const struct queue_pair *from)
{
    return wire_carries(from->ibv.context) && !from->is_severed;
}

struct queue_pair *path_destination(const struct queue_pair *from)
{
    struct queue_pair *const to = path_end(from->peer);

    return to && to->peer == from->ibv.qp_num && !from->timing_out && !to->is_severed &&
                   path_carries(from)
               ? to
               : NULL;
}

bool path_passes(const struct queue_pair *from, const struct queue_pair *to, uint32_t length)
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

struct queue_pair *path_origin(struct packet *packet)
{
    struct queue_pair *const qp = path_end(packet->from);

    if (!qp)
        packet_discard(packet);
    return qp;
}

static void give_up(struct packet *packet)
{
    struct queue_pair *const qp = path_origin(packet);

    if (!qp)
        return;
    queue_pair_fail(qp, (enum ibv_wc_status)packet->status);
    packet_discard(packet);
}

/* RoCE runs out of retries. iWARP's TCP would go on for many minutes. */
void path_lose(struct queue_pair *qp, struct packet *packet)
{
    qp->has_lost = true;
    if (card.settings.iwarp || qp->timing_out) {
        packet_discard(packet);
        return;
    }
    qp->timing_out = true;
    packet->status = IBV_WC_RETRY_EXC_ERR;
    wire_send(packet, clock_now() + qp->patience, give_up);
}

void path_answer(struct queue_pair *qp, const struct queue_pair *peer, struct packet *packet,
                 void (*arrive)(struct packet *packet))
{
    if (path_carries(peer))
        wire_send(packet, qp->last_answer = wire_crossing(packet, qp->last_answer), arrive);
    else
        path_lose(qp, packet);
}

void path_reject(struct queue_pair *qp, struct queue_pair *peer, struct packet *packet,
                 enum ibv_wc_status status)
{
    device_raise(&peer->ibv, IBV_EVENT_QP_ACCESS_ERR);
    queue_pair_fail(peer, IBV_WC_WR_FLUSH_ERR);
    packet->status = status;
    path_answer(qp, peer, packet, give_up);
}

void path_hear(struct queue_pair *qp)
{
    qp->must_hear_first = false;
    if (!qp->unestablished)
        return;
    qp->unestablished = false;
    card.counters.early_arrivals++;
    if (!card.settings.iwarp)
        device_raise(&qp->ibv, IBV_EVENT_COMM_EST);
}
