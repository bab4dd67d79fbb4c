#include "rdma/pair.h"

#include "base/own_fd.h"
#include "base/signals.h"
#include "base/sys.h"
#include "link/worker.h"

#include <errno.h>
#include <sys/resource.h>

/* 4.096 us * 2^15 is 134 ms a try, so the card gives up on a silent peer after about a second. */
#define ACK_TIMEOUT 15

/* What Linux leaves for headers when it works out RoCE's MTU from an interface's. */
#define ROCE_HEADERS 96
#define PACKET_MIN 256

#define EVENTS_PER_ACKNOWLEDGEMENT 1024

/* Any verb that makes a system call may be a cancellation point. */
static int forbid_cancellation(void)
{
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static void restore_cancellation(int state)
{
    pthread_setcancelstate(state, NULL);
}

enum reason pair_pinning_reason(void)
{
    struct rlimit limit;

    if ((errno == ENOMEM || errno == EPERM) && sys_getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        return REASON_MEMLOCK;
    return REASON_RESOURCES;
}

/* Devices do not publish their inline limit; they refuse a queue pair that asks for more. */
static bool create_queue_pair(struct pair *pair, unsigned receives)
{
    static const uint32_t inline_sizes[] = {PAIR_INLINE_MAX, 96, 80, 48, 0};

    for (size_t i = 0; i < COUNT_OF(inline_sizes) && !pair->qp; i++) {
        struct ibv_qp_init_attr wanted = {
            .qp_context = &pair->user,
            .send_cq = pair->cq,
            .recv_cq = pair->cq,
            .qp_type = IBV_QPT_RC,
            .cap = {.max_send_wr = PAIR_SEND_SLOTS,
                    .max_recv_wr = receives,
                    .max_send_sge = PAIR_PIECES,
                    .max_recv_sge = 1,
                    .max_inline_data = inline_sizes[i]},
        };

        pair->qp = rdma.ibv_create_qp(pair->pd, &wanted);
        pair->inline_limit =
            pair->card->may_inline ? min_size(wanted.cap.max_inline_data, PAIR_INLINE_MAX) : 0;
    }
    return pair->qp != NULL;
}

static uint16_t mtu_bytes(enum ibv_mtu mtu)
{
    return (uint16_t)(PACKET_MIN << (mtu - IBV_MTU_256));
}

/* InfiniBand's subnet manager knows the path, and iWARP has TCP. */
static uint16_t largest_packet(const struct pair *pair, const struct cm_id *cm)
{
    struct ibv_port_attr port = {0};

    if (pair->iwarp ||
        rdma.ibv_query_port(pair->card->context, cm->id->port_num,
                            (struct _compat_ibv_port_attr *)&port) != 0 ||
        port.link_layer != IBV_LINK_LAYER_ETHERNET || port.active_mtu < IBV_MTU_256)
        return 0;
    return (uint16_t)min_size(mtu_bytes(port.active_mtu), PAIR_PACKET_MAX);
}

void pair_limit_packets(struct pair *pair, size_t payload)
{
    while (pair->packet_size > payload && pair->packet_size > PACKET_MIN)
        pair->packet_size /= 2;
}

void pair_fit_mtu(struct pair *pair, uint32_t mtu)
{
    if (mtu > 0)
        pair_limit_packets(pair, mtu - min_size(mtu, ROCE_HEADERS));
}

static bool move_to(struct pair *pair, const struct cm_id *cm, enum ibv_qp_state state,
                    uint8_t read_depth)
{
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask;

    if (rdma.rdma_init_qp_attr(cm->id, &attributes, &mask) != 0)
        return false;
    attributes.qp_access_flags =
        IBV_ACCESS_REMOTE_READ | (pair->iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
    attributes.max_rd_atomic = read_depth;
    attributes.max_dest_rd_atomic = read_depth;
    attributes.timeout = ACK_TIMEOUT;
    /* On RoCE, rdma_cm gives both ends the MTU of the caller's interface. */
    while (pair->packet_size > 0 && attributes.path_mtu > IBV_MTU_256 &&
           mtu_bytes(attributes.path_mtu) > pair->packet_size)
        attributes.path_mtu--;
    return rdma.ibv_modify_qp(pair->qp, &attributes, mask) == 0;
}

enum reason pair_open(struct pair *pair, const struct cm_id *cm, unsigned receives)
{
    pair->card = card_join(cm->id->verbs->device, &pair->user);
    if (!pair->card)
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? REASON_RESOURCES
                                                                     : REASON_NO_DEVICE;

    struct ibv_context *const context = pair->card->context;

    pair->iwarp = pair->card->iwarp;
    /* Soft-iWARP lets solicited messages pass a queue that is armed for them alone. */
    pair->arms_for_all = pair->iwarp;
    pair->packet_size = largest_packet(pair, cm);
    pair->sender = (uint8_t)pair->card->sender;
    for (size_t i = 0; i < PAIR_BATCH; i++) {
        pair->batch[i].sg_list = pair->pieces[i];
        pair->batch[i].next = &pair->batch[i + 1];
    }
    pair->pd = rdma.ibv_alloc_pd(context);
    pair->channel = pair->pd ? rdma.ibv_create_comp_channel(context) : NULL;
    if (!pair->channel || !library_move_event_fd(&pair->channel->fd))
        return REASON_RESOURCES;
    /* Unsignalled requests complete too when the pair breaks. */
    pair->cq = rdma.ibv_create_cq(context, (int)(PAIR_SEND_SLOTS + receives), &pair->user,
                                  pair->channel, 0);
    if (!pair->cq || !create_queue_pair(pair, receives))
        return REASON_RESOURCES;
    /* An id whose caller has given up has no attributes left to give. */
    return move_to(pair, cm, IBV_QPS_INIT, 0) ? REASON_NONE : REASON_NO_PEER;
}

/* The first step is repeated because the handshake may have changed the partition key. */
bool pair_connect(struct pair *pair, const struct cm_id *cm, uint8_t read_depth)
{
    return move_to(pair, cm, IBV_QPS_INIT, read_depth) &&
           move_to(pair, cm, IBV_QPS_RTR, read_depth) && move_to(pair, cm, IBV_QPS_RTS, read_depth);
}

/* Ending a queue pair may send a last message, so it too is done with SIGPIPE muted. */
void pair_break(struct pair *pair)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};

    pair->batched = 0;
    if (!pair->qp)
        return;

    const int state = forbid_cancellation();
    const struct muting muting = signals_mute_broken_pipe();

    rdma.ibv_modify_qp(pair->qp, &attributes, IBV_QP_STATE);
    signals_unmute_broken_pipe(muting);
    restore_cancellation(state);
}

void pair_destroy_queues(struct pair *pair)
{
    if (!pair->qp)
        return;

    const int state = forbid_cancellation();
    const struct muting muting = signals_mute_broken_pipe();

    card_destroy_qp(pair->card, pair->qp);
    pair->qp = NULL;
    signals_unmute_broken_pipe(muting);
    restore_cancellation(state);
}

/* Once a device has been removed its objects cannot be destroyed, but the descriptor must go. */
static void close_channel(struct ibv_comp_channel *channel)
{
    const int fd = channel->fd;

    own_fd_unguard(fd);
    if (rdma.ibv_destroy_comp_channel(channel) != 0)
        sys_close(fd);
}

void pair_close(struct pair *pair)
{
    pair_destroy_queues(pair);
    if (pair->cq) {
        rdma.ibv_ack_cq_events(pair->cq, pair->unacknowledged_events);
        rdma.ibv_destroy_cq(pair->cq);
    }
    if (pair->channel)
        close_channel(pair->channel);
    if (pair->pd)
        rdma.ibv_dealloc_pd(pair->pd);
    if (pair->card)
        card_leave(pair->card, &pair->user);
}

static void forget(struct card_user *user)
{
    own_fd_close(CONTAINER_OF(user, struct pair, user)->channel->fd);
}

void pair_after_fork(void)
{
    card_after_fork(forget);
}

/* iWARP places the answer to a Read as it would a Write from the peer. */
static int access_flags(const struct pair *pair, enum access access)
{
    const int sink = IBV_ACCESS_LOCAL_WRITE | (pair->iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);

    switch (access) {
    case ACCESS_SOURCE:
        return IBV_ACCESS_REMOTE_READ;
    case ACCESS_SINK:
        return sink;
    case ACCESS_PROBE:
        return sink | IBV_ACCESS_REMOTE_READ;
    default:
        return IBV_ACCESS_LOCAL_WRITE;
    }
}

struct ibv_mr *pair_register(struct pair *pair, void *base, size_t length, enum access access)
{
    const int state = forbid_cancellation();
    struct ibv_mr *const region =
        rdma.ibv_reg_mr(pair->pd, base, length, access_flags(pair, access));

    restore_cancellation(state);
    return region;
}

void pair_deregister(struct ibv_mr *region)
{
    if (!region)
        return;

    const int state = forbid_cancellation();

    rdma.ibv_dereg_mr(region);
    restore_cancellation(state);
}

void pair_arm(struct pair *pair, enum arming arming)
{
    if (pair->arms_for_all)
        arming = ARMED_ALL;
    if (arming <= pair->armed)
        return;
    /* The weaker request may have fired unseen, so two events may come, now or one by one. */
    if (pair->armed != ARMED_NOT)
        pair->doubtful_drains = 2;

    const int state = forbid_cancellation();

    /* MANA refuses. */
    if (arming == ARMED_SOLICITED && ibv_req_notify_cq(pair->cq, true) != 0) {
        pair->arms_for_all = true;
        arming = ARMED_ALL;
    }
    if (arming == ARMED_ALL && ibv_req_notify_cq(pair->cq, false) != 0)
        pair->faulty = true;
    pair->armed = arming;
    restore_cancellation(state);
}

static bool take_event(struct pair *pair)
{
    struct ibv_cq *cq;
    void *context;

    errno = 0;
    if (rdma.ibv_get_cq_event(pair->channel, &cq, &context) != 0) {
        if (errno != EAGAIN && errno != EINTR)
            pair->faulty = true;
        return false;
    }
    if (++pair->unacknowledged_events == EVENTS_PER_ACKNOWLEDGEMENT) {
        rdma.ibv_ack_cq_events(cq, EVENTS_PER_ACKNOWLEDGEMENT);
        pair->unacknowledged_events = 0;
    }
    return true;
}

bool pair_drain(struct pair *pair)
{
    const int state = forbid_cancellation();
    const bool rung = take_event(pair);

    if (rung && pair->doubtful_drains > 0) {
        pair->doubtful_drains--;
        while (take_event(pair))
            continue;
    }
    if (rung)
        pair->armed = ARMED_NOT;
    restore_cancellation(state);
    return rung || pair->faulty;
}

void pair_prepare_quiet_send(struct pair *pair, uint32_t key)
{
    pair->quiet_pieces[0].lkey = key;
    pair->quiet_pieces[1].lkey = key;
    pair->quiet_send = (struct ibv_send_wr){.wr_id = work_id(WORK_SEND, 0, 0),
                                            .sg_list = pair->quiet_pieces,
                                            .num_sge = COUNT_OF(pair->quiet_pieces),
                                            .opcode = IBV_WR_SEND};
    pair->quiet_inline_send = pair->quiet_send;
    pair->quiet_inline_send.num_sge = 1;
    pair->quiet_inline_send.send_flags = IBV_SEND_INLINE;
}

bool pair_post_to_software(struct pair *pair, struct ibv_send_wr *requests)
{
    if (pair->sender == SENDER_WORKER) {
        worker_may_need_core = true;
        return pair_post_plainly(pair, requests);
    }

    const struct muting muting = signals_mute_broken_pipe();
    const bool posted = pair_post_plainly(pair, requests);

    signals_unmute_broken_pipe(muting);
    return posted;
}

void pair_ring(struct pair *pair)
{
    struct ibv_send_wr *const last = &pair->batch[pair->batched - 1];

    last->next = NULL;
    if (UNLIKELY(!pair_post(pair, pair->batch)))
        pair->faulty = true;
    last->next = last + 1;
    pair->batched = 0;
}

void pair_add_read(struct pair *pair, struct ibv_sge to, uint64_t from, uint32_t key,
                   enum work work, uint32_t cookie)
{
    *pair_next_pieces(pair) = to;

    struct ibv_send_wr *const request = &pair->batch[pair->batched++];

    pair->signalled = ++pair->posted;
    request->wr_id = work_id(work, pair->posted, cookie);
    request->opcode = IBV_WR_RDMA_READ;
    request->num_sge = 1;
    request->send_flags = IBV_SEND_SIGNALED;
    request->wr.rdma.remote_addr = from;
    request->wr.rdma.rkey = key;
}
