/* The life of a queue pair: its limits, states, completions in order, and the flush. */
#include "tests/simcard/card/card.h"

#include <stdlib.h>

#define PINNED_PER_RECEIVE 16
#define SEND_ENTRY_HEADER 192
#define INLINE_HEADER 4
#define SEND_ENTRY_UNIT 64
#define ACK_TIMEOUT_UNIT UINT64_C(4096)

/* What a failed completion holds in the fields that are then undefined. */
#define GARBAGE 0x5a5a5a5a

static struct list queue_pairs;
static struct table by_number;

static struct queue_pair *queue_pair_of(struct ibv_qp *ibv)
{
    return CONTAINER_OF(ibv, struct queue_pair, ibv);
}

struct queue_pair *queue_pair_find(uint32_t number)
{
    return table_find(&by_number, number);
}

/* As on mlx5: every entry has room for the largest kind of request, and rings are powers of two. */
static size_t ring_size(const struct ibv_qp_cap *cap)
{
    const size_t payload =
        MAX(cap->max_send_sge * sizeof(struct ibv_sge), INLINE_HEADER + cap->max_inline_data);
    const size_t send_entry = roundup(SEND_ENTRY_HEADER + payload, SEND_ENTRY_UNIT);
    const size_t sends = power_of_two_above(cap->max_send_wr * send_entry);

    return roundup(sends + power_of_two_above(cap->max_recv_wr) * PINNED_PER_RECEIVE, PAGE);
}

static bool fits_card(const struct ibv_qp_cap *cap)
{
    return cap->max_send_wr > 0 && cap->max_send_wr <= MAX_QUEUE_DEPTH && cap->max_recv_wr > 0 &&
           cap->max_recv_wr <= MAX_QUEUE_DEPTH && cap->max_send_sge <= MAX_SEND_PIECES &&
           cap->max_recv_sge <= 1 && cap->max_inline_data <= card.settings.max_inline;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted)
{
    INSIDE_CARD;
    const size_t pinned = card.settings.pins_queues ? ring_size(&wanted->cap) : 0;

    REQUIRE(wanted->qp_type == IBV_QPT_RC && !wanted->srq, "not every card has that kind of QP");
    if (device_is_removed(pd->context))
        return refuse(EIO);
    if (!fits_card(&wanted->cap))
        return refuse(EINVAL);
    if (queue_pairs.length >= card.settings.max_queue_pairs || !memory_pin(pinned))
        return refuse(ENOMEM);

    struct queue_pair *const qp = allocate(sizeof *qp);

    qp->ibv = (struct ibv_qp){.context = pd->context,
                              .qp_context = wanted->qp_context,
                              .pd = pd,
                              .send_cq = wanted->send_cq,
                              .recv_cq = wanted->recv_cq,
                              .qp_num = table_add(&by_number, qp),
                              .state = IBV_QPS_RESET,
                              .qp_type = IBV_QPT_RC};
    qp->cap = wanted->cap;
    qp->signals_all = wanted->sq_sig_all;
    qp->pinned = pinned;
    qp->ration = UINT64_MAX;
    qp->sends = allocate(qp->cap.max_send_wr * sizeof *qp->sends);
    qp->receives = allocate(qp->cap.max_recv_wr * sizeof *qp->receives);
    completion_attach(qp->ibv.send_cq, qp->cap.max_send_wr);
    completion_attach(qp->ibv.recv_cq, qp->cap.max_recv_wr);
    domain_count_user(pd, 1);
    list_append(&queue_pairs, &qp->node);
    card.counters.queue_pairs++;
    return &qp->ibv;
}

static void drop_waiting(struct queue_pair *qp)
{
    for (; qp->started < qp->posted; qp->started++)
        packet_discard(queue_pair_request(qp, qp->started)->waiting);
    while (qp->outgoing.first)
        packet_discard(packet_take(&qp->outgoing));
    while (qp->unserved.first)
        packet_discard(packet_take(&qp->unserved));
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
    INSIDE_CARD;
    struct queue_pair *const qp = queue_pair_of(ibv);
    const int result = device_is_removed(ibv->context) ? EIO : 0;

    REQUIRE(qp->unacknowledged_events == 0, "destroying a QP hangs until its events are acked");
    REQUIRE(qp->windows == 0, "a queue pair was destroyed under a bound window");
    REQUIRE(!cm_is_shaking_hands(ibv->qp_num), "destroying a QP waits for its iWARP handshake");
    transport_hang_up(qp);
    drop_waiting(qp);
    device_forget(ibv);
    completion_detach(ibv->send_cq, qp->cap.max_send_wr, qp);
    completion_detach(ibv->recv_cq, qp->cap.max_recv_wr, qp);
    domain_count_user(ibv->pd, -1);
    memory_unpin(qp->pinned);
    list_remove(&queue_pairs, &qp->node);
    table_remove(&by_number, ibv->qp_num);
    card.counters.queue_pairs--;
    free(qp->sends);
    free(qp->receives);
    free(qp);
    return result;
}

static void check_transition(const struct queue_pair *qp, enum ibv_qp_state to, int mask)
{
    static const int needed[] = {
        [IBV_QPS_RTR] = IBV_QP_DEST_QPN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_MAX_QP_RD_ATOMIC,
    };
    const enum ibv_qp_state from = qp->ibv.state;

    REQUIRE(to <= IBV_QPS_RTS && (to == from + 1 || (to == from && to != IBV_QPS_RTR)),
            "a queue pair cannot go from state %d to %d", from, to);
    REQUIRE(card.settings.iwarp || to == from || (mask & needed[to]) == needed[to],
            "the change to state %d lacks attributes", to);
}

static void take_attributes(struct queue_pair *qp, const struct ibv_qp_attr *attributes, int mask)
{
    if (mask & IBV_QP_ACCESS_FLAGS)
        qp->access = attributes->qp_access_flags;
    if (mask & IBV_QP_PATH_MTU)
        qp->path_mtu = attributes->path_mtu;
    if (mask & IBV_QP_AV)
        qp->traffic_class = card.settings.infiniband ? attributes->ah_attr.sl
                                                     : attributes->ah_attr.grh.traffic_class;
    if (mask & IBV_QP_DEST_QPN)
        qp->peer = attributes->dest_qp_num;
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
        qp->reads_in_limit = attributes->max_dest_rd_atomic;
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
        qp->reads_out_limit = attributes->max_rd_atomic;
    if (mask & IBV_QP_TIMEOUT)
        qp->patience = (ACK_TIMEOUT_UNIT << attributes->timeout) * (attributes->retry_cnt + 1U);
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attributes, int mask)
{
    INSIDE_CARD;
    struct queue_pair *const qp = queue_pair_of(ibv);
    const enum ibv_qp_state to = mask & IBV_QP_STATE ? attributes->qp_state : ibv->state;

    if (device_is_removed(ibv->context))
        return EIO;
    if ((mask & IBV_QP_STATE) && to == IBV_QPS_ERR) {
        queue_pair_fail(qp, IBV_WC_WR_FLUSH_ERR);
        return 0;
    }
    if (ibv->state == IBV_QPS_ERR ||
        ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) &&
         attributes->max_dest_rd_atomic > card.settings.max_reads) ||
        ((mask & IBV_QP_MAX_QP_RD_ATOMIC) && attributes->max_rd_atomic > card.settings.max_reads))
        return EINVAL;
    if ((mask & IBV_QP_PATH_MTU) && has_quirk(SIMCARD_REFUSES_LARGE_MTU) &&
        attributes->path_mtu > device_mtu(ibv->context))
        return EINVAL;
    if (mask & IBV_QP_STATE)
        check_transition(qp, to, mask);
    take_attributes(qp, attributes, mask);
    ibv->state = to;
    return 0;
}

static void complete_finished(struct queue_pair *qp)
{
    static const enum ibv_wc_opcode opcodes[] = {
        [IBV_WR_SEND] = IBV_WC_SEND,           [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ, [IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
        [IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
    };

    while (qp->completed < MIN(qp->started, qp->ration) &&
           queue_pair_request(qp, qp->completed)->finished) {
        const struct send_request *const request = queue_pair_request(qp, qp->completed++);
        const struct ibv_wc wc = {
            .wr_id = request->wr.wr_id,
            .opcode = opcodes[request->wr.opcode],
            .byte_len = request->wr.opcode == IBV_WR_RDMA_READ ? request->length : GARBAGE,
            .qp_num = qp->ibv.qp_num,
        };

        if (request->wr.send_flags & IBV_SEND_SIGNALED)
            completion_add(qp->ibv.send_cq, &wc, qp, qp->completed, false);
    }
}

void queue_pair_finish(struct queue_pair *qp, uint64_t index)
{
    queue_pair_request(qp, index)->finished = true;
    complete_finished(qp);
}

void simcard_ration(uint32_t queue_pair, unsigned count)
{
    INSIDE_CARD;
    struct queue_pair *const qp = queue_pair_find(queue_pair);

    if (!qp)
        return;
    qp->ration = MIN(qp->completed + count, qp->posted);
    complete_finished(qp);
}

void queue_pair_fail(struct queue_pair *qp, enum ibv_wc_status status)
{
    struct ibv_wc wc = {
        .status = status, .opcode = GARBAGE, .byte_len = GARBAGE, .qp_num = qp->ibv.qp_num};

    transport_hang_up(qp);
    qp->ibv.state = IBV_QPS_ERR;
    drop_waiting(qp);
    while (qp->completed < qp->posted) {
        wc.wr_id = queue_pair_request(qp, qp->completed++)->wr.wr_id;
        completion_add(qp->ibv.send_cq, &wc, qp, qp->completed, false);
        wc.status = IBV_WC_WR_FLUSH_ERR;
    }
    wc.status = IBV_WC_WR_FLUSH_ERR;
    while (qp->receives_used < qp->receives_posted) {
        wc.wr_id = qp->receives[qp->receives_used++ % qp->cap.max_recv_wr].id;
        completion_add(qp->ibv.recv_cq, &wc, NULL, 0, false);
    }
}

void simcard_break(uint32_t queue_pair, int status)
{
    INSIDE_CARD;
    struct queue_pair *const qp = queue_pair_find(queue_pair);

    if (qp)
        queue_pair_fail(qp, (enum ibv_wc_status)status);
}

bool queue_pair_kill_all(void)
{
    bool killed = false;

    LIST_EACH (node, &queue_pairs) {
        struct queue_pair *const qp = CONTAINER_OF(node, struct queue_pair, node);

        if (qp->ibv.state == IBV_QPS_RTS) {
            device_raise(&qp->ibv, IBV_EVENT_QP_FATAL);
            queue_pair_fail(qp, IBV_WC_FATAL_ERR);
            killed = true;
        }
    }
    return killed;
}

/* Nothing is sent again here, so what follows a lost packet must not arrive either. */
void queue_pair_strand_losers(void)
{
    LIST_EACH (node, &queue_pairs) {
        struct queue_pair *const qp = CONTAINER_OF(node, struct queue_pair, node);

        qp->timing_out |= qp->has_lost;
    }
}

void queue_pair_sever_all(unsigned device)
{
    LIST_EACH (node, &queue_pairs) {
        struct queue_pair *const qp = CONTAINER_OF(node, struct queue_pair, node);

        qp->is_severed |= qp->peer && device_index(qp->ibv.context) == device;
    }
}

int simcard_traffic_class(uint32_t queue_pair)
{
    INSIDE_CARD;
    const struct queue_pair *const qp = queue_pair_find(queue_pair);

    return qp && qp->peer ? qp->traffic_class : -1;
}

void simcard_excuse(uint32_t queue_pair)
{
    INSIDE_CARD;
    struct queue_pair *const qp = queue_pair_find(queue_pair);

    if (qp)
        qp->excused = true;
}
