/* Posting work requests, and the rules that a request can break by itself. */
#include "tests/simcard/card/card.h"

#include <signal.h>
#include <string.h>

#define QUEUE_ENTRY_UNIT 16

static uint32_t total_length(const struct ibv_send_wr *wr)
{
    uint64_t length = 0;

    for (int i = 0; i < wr->num_sge; i++) {
        REQUIRE(wr->sg_list[i].length > 0, "some cards read a piece of length 0 as 2 GiB");
        length += wr->sg_list[i].length;
    }
    REQUIRE(length <= card.settings.max_message, "a request exceeds the port's max_msg_sz");
    return (uint32_t)length;
}

static void check_keys(const struct queue_pair *qp, const struct ibv_send_wr *wr, unsigned access)
{
    for (const struct ibv_sge *piece = wr->sg_list; piece < wr->sg_list + wr->num_sge; piece++)
        REQUIRE(memory_allows(qp->ibv.pd, piece->lkey, piece->addr, piece->length, access),
                "key %#x does not give access %#x to a request's %u bytes", piece->lkey, access,
                piece->length);
}

static bool is_inline(const struct ibv_send_wr *wr)
{
    return wr->send_flags & IBV_SEND_INLINE;
}

static void gather(const struct queue_pair *qp, const struct ibv_send_wr *wr, struct packet *packet)
{
    const bool spaced = is_inline(wr) && has_quirk(SIMCARD_SPACES_INLINE_PIECES);
    uint32_t at = 0;

    for (int i = 0; i < wr->num_sge && at < packet->length; i++) {
        const struct ibv_sge *const piece = &wr->sg_list[i];

        card_copy(packet->bytes + at, (const void *)(uintptr_t)piece->addr,
                  MIN(piece->length, packet->length - at));
        at += spaced ? QUEUE_ENTRY_UNIT : piece->length;
    }
    if (is_inline(wr) && has_quirk(SIMCARD_INLINES_FIRST_PIECE) && wr->num_sge > 0)
        packet->length = wr->sg_list[0].length;
    if (is_inline(wr) && has_quirk(SIMCARD_SPOILS_PUSHES) && qp->posted == qp->completed &&
        !wr->next && packet->length > 0)
        packet->bytes[packet->length - 1] ^= UINT8_MAX;
}

static struct packet *load(const struct queue_pair *qp, const struct ibv_send_wr *wr,
                           uint32_t length)
{
    struct packet *const packet = packet_new(NULL, length);

    if (is_inline(wr))
        REQUIRE(length <= qp->cap.max_inline_data, "%u bytes inline, where the limit is %u", length,
                qp->cap.max_inline_data);
    else
        check_keys(qp, wr, 0);
    gather(qp, wr, packet);
    return packet;
}

static struct packet *prepare_send(struct queue_pair *qp, const struct ibv_send_wr *wr,
                                   uint32_t length)
{
    struct packet *const packet = load(qp, wr, length);

    packet->solicited = wr->send_flags & IBV_SEND_SOLICITED;
    card.counters.sends++;
    card.counters.inline_sends += is_inline(wr);
    card.counters.sent_bytes += length;
    return packet;
}

static struct ibv_sge target_of(const struct send_request *request)
{
    return (struct ibv_sge){request->wr.wr.rdma.remote_addr, request->length,
                            request->wr.wr.rdma.rkey};
}

/* A Write counts as in flight until its slot is free, since its poster cannot know better. */
static void check_write_order(const struct queue_pair *qp)
{
    const struct send_request *request = queue_pair_request(qp, qp->posted);
    const struct ibv_sge target = target_of(request);

    for (uint64_t i = qp->posted; i > qp->freed && !(request->wr.send_flags & IBV_SEND_FENCE);) {
        request = queue_pair_request(qp, --i);

        const struct ibv_sge earlier = target_of(request);

        if (request->wr.opcode == IBV_WR_SEND)
            return;
        REQUIRE(request->wr.opcode != IBV_WR_RDMA_WRITE || !memory_reorders(&earlier, &target),
                "two Writes into memory with relaxed ordering may land in either order");
    }
}

static struct packet *prepare_write(struct queue_pair *qp, const struct ibv_send_wr *wr,
                                    uint32_t length)
{
    struct packet *const packet = load(qp, wr, length);

    if (!qp->excused)
        check_write_order(qp);
    packet->is_write = true;
    packet->key = wr->wr.rdma.rkey;
    packet->address = wr->wr.rdma.remote_addr;
    card.counters.writes++;
    card.counters.inline_writes += is_inline(wr);
    card.counters.written_bytes += length;
    return packet;
}

static struct packet *prepare_read(struct queue_pair *qp, const struct ibv_send_wr *wr,
                                   uint32_t length)
{
    REQUIRE(wr->num_sge <= 1, "iWARP cards read into one piece only");
    REQUIRE(!(wr->send_flags & (IBV_SEND_INLINE | IBV_SEND_FENCE)), "a Read inline or fenced");
    REQUIRE(qp->ibv.state == IBV_QPS_ERR || qp->reads_out_limit > 0, "a Read at a depth of 0");
    check_keys(qp, wr,
               IBV_ACCESS_LOCAL_WRITE | (card.settings.iwarp ? IBV_ACCESS_REMOTE_WRITE : 0));
    card.counters.reads++;
    card.counters.read_bytes += length;
    return packet_new(NULL, 0);
}

static struct packet *prepare(struct queue_pair *qp, const struct ibv_send_wr *wr, uint32_t length)
{
    switch (wr->opcode) {
    case IBV_WR_SEND:
        return prepare_send(qp, wr, length);
    case IBV_WR_RDMA_WRITE:
        return prepare_write(qp, wr, length);
    case IBV_WR_RDMA_READ:
        return prepare_read(qp, wr, length);
    case IBV_WR_BIND_MW:
        return window_prepare_bind(qp, wr);
    case IBV_WR_LOCAL_INV:
        card.counters.invalidations++;
        return packet_new(NULL, 0);
    default:
        violation("opcode %d is not simulated", wr->opcode);
    }
}

static bool has_signalled_request(const struct queue_pair *qp)
{
    for (uint64_t i = qp->freed; i < qp->posted; i++)
        if (queue_pair_request(qp, i)->wr.send_flags & IBV_SEND_SIGNALED)
            return true;
    return false;
}

static void add_send(struct queue_pair *qp, const struct ibv_send_wr *wr)
{
    struct send_request *const request = queue_pair_request(qp, qp->posted);

    REQUIRE(qp->posted - qp->freed < qp->cap.max_send_wr,
            "all %u send slots are taken: only polling a signalled completion frees them",
            qp->cap.max_send_wr);
    REQUIRE(qp->ibv.state == IBV_QPS_ERR || !qp->must_hear_first || opcode_is_local(wr->opcode),
            "on iWARP the connecting end must send first");
    REQUIRE(wr->num_sge == 0 || !opcode_is_local(wr->opcode), "a window's request has pieces");
    REQUIRE(wr->num_sge >= 0 && (uint32_t)wr->num_sge <= qp->cap.max_send_sge, "too many pieces");

    *request = (struct send_request){.wr = *wr, .length = total_length(wr)};
    for (int i = 0; i < wr->num_sge; i++)
        request->pieces[i] = wr->sg_list[i];
    if (has_quirk(SIMCARD_IGNORES_INLINE))
        request->wr.send_flags &= ~(unsigned)IBV_SEND_INLINE;
    if (qp->signals_all)
        request->wr.send_flags |= IBV_SEND_SIGNALED;
    card.counters.signalled += (request->wr.send_flags & IBV_SEND_SIGNALED) != 0;
    request->waiting = prepare(qp, &request->wr, request->length);
    qp->posted++;
    if (qp->ibv.state != IBV_QPS_ERR)
        qp->in_flight += request->length;
    card.counters.most_in_flight = MAX(card.counters.most_in_flight, qp->in_flight);
    REQUIRE(qp->posted - qp->freed < qp->cap.max_send_wr || has_signalled_request(qp),
            "the send queue is full of unsignalled requests, and has jammed");
}

static bool card_knows(enum ibv_wr_opcode opcode)
{
    return !opcode_is_local(opcode) || (card.settings.windows & SIMCARD_BINDS_WINDOWS);
}

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    INSIDE_CARD;
    struct queue_pair *const qp = CONTAINER_OF(ibv, struct queue_pair, ibv);

    REQUIRE(ibv->state == IBV_QPS_ERR || (ibv->state == IBV_QPS_RTS && qp->peer),
            "a send was posted before the queue pair was connected");
    card.counters.send_posts++;
    if (has_quirk(SIMCARD_RAISES_SIGPIPE) && card.counters.cuts > 0)
        raise(SIGPIPE);
    for (; wr && card_knows(wr->opcode); wr = wr->next)
        add_send(qp, wr);
    if (ibv->state == IBV_QPS_ERR)
        queue_pair_fail(qp, IBV_WC_WR_FLUSH_ERR);
    else
        transport_start(qp);
    if (!wr)
        return 0;
    *bad = wr;
    return EINVAL;
}

int post_receive(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    INSIDE_CARD;
    struct queue_pair *const qp = CONTAINER_OF(ibv, struct queue_pair, ibv);

    (void)bad;
    REQUIRE(ibv->state != IBV_QPS_RESET, "a receive was posted before INIT");
    card.counters.receive_posts++;
    for (; wr; wr = wr->next) {
        const struct ibv_sge *const piece = wr->sg_list;

        REQUIRE(qp->receives_posted - qp->receives_used < qp->cap.max_recv_wr,
                "all %u receive slots are taken", qp->cap.max_recv_wr);
        REQUIRE(wr->num_sge == 1, "some cards receive into one piece only");
        REQUIRE(
            memory_allows(ibv->pd, piece->lkey, piece->addr, piece->length, IBV_ACCESS_LOCAL_WRITE),
            "key %#x does not let the card write a receive buffer", piece->lkey);
        qp->receives[qp->receives_posted++ % qp->cap.max_recv_wr] =
            (struct receive_request){wr->wr_id, *piece};
        card.counters.receives++;
    }
    if (ibv->state == IBV_QPS_ERR)
        queue_pair_fail(qp, IBV_WC_WR_FLUSH_ERR);
    return 0;
}
