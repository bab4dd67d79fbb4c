#include "tests/link/puppet_card.h"

#include "tests/link/puppet.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define DEPTH 128
#define REGIONS 8

struct request {
    uint64_t id;
    struct ibv_sge piece;
    bool signalled;
};

struct fifo {
    struct request items[DEPTH];
    unsigned first, end;
};

static struct {
    struct fifo receives, sends;
    struct ibv_wc completions[DEPTH];
    unsigned first_completion, end_completion;
    bool broken;
} queues;

static struct ibv_mr regions[REGIONS];
static struct ibv_device devices[2];

void puppet_require(bool kept, const char *rule)
{
    if (kept)
        return;
    fprintf(stderr, "broken rule: %s\n", rule);
    abort();
}

static void *bytes_of(const struct ibv_sge *piece)
{
    const struct ibv_mr *const region = &regions[piece->lkey % REGIONS];
    const uint64_t at = piece->addr - (uintptr_t)region->addr;

    puppet_require(region->addr && at <= region->length && piece->length <= region->length - at,
                   "work lies in registered memory");
    return (char *)region->addr + at;
}

static void add_completion(uint64_t id, enum ibv_wc_status status, size_t length)
{
    puppet_require(queues.end_completion - queues.first_completion < DEPTH, "the CQ has room");
    queues.completions[queues.end_completion++ % DEPTH] =
        (struct ibv_wc){.wr_id = id, .status = status, .byte_len = (uint32_t)length};
    queues.broken |= status != IBV_WC_SUCCESS;
}

bool puppet_deliver(const void *message, size_t length)
{
    if (queues.broken || queues.receives.first == queues.receives.end)
        return false;

    const struct request *const receive = &queues.receives.items[queues.receives.first++ % DEPTH];
    const bool fits = length <= receive->piece.length;

    if (fits && length > 0)
        memcpy(bytes_of(&receive->piece), message, length);
    add_completion(receive->id, fits ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR, length);
    return true;
}

void puppet_complete(unsigned count, enum ibv_wc_status status)
{
    for (; count > 0 && !queues.broken && queues.sends.first != queues.sends.end; count--) {
        const struct request *const send = &queues.sends.items[queues.sends.first++ % DEPTH];
        const bool fails = count == 1 && status != IBV_WC_SUCCESS;

        if (send->piece.length > 0)
            memset(bytes_of(&send->piece), 'r', send->piece.length);
        if (send->signalled || fails)
            add_completion(send->id, fails ? status : IBV_WC_SUCCESS, 0);
    }
}

static void gather(const struct ibv_send_wr *request)
{
    static uint8_t message[PUPPET_MESSAGE_MAX];
    size_t length = 0;

    for (int i = 0; i < request->num_sge; i++) {
        const struct ibv_sge *const piece = &request->sg_list[i];

        puppet_require(piece->length < sizeof message - length, "a message fits a buffer");
        memcpy(message + length, bytes_of(piece), piece->length);
        length += piece->length;
    }
    puppet_hear(message, length);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    (void)qp;
    (void)refused;
    for (; request; request = request->next) {
        struct request *const send = &queues.sends.items[queues.sends.end++ % DEPTH];

        puppet_require(queues.sends.end - queues.sends.first <= PAIR_SEND_SLOTS, "a slot is free");
        *send = (struct request){.id = request->wr_id,
                                 .signalled = request->send_flags & IBV_SEND_SIGNALED};
        puppet.signalled += send->signalled;
        if (request->opcode == IBV_WR_SEND) {
            gather(request);
        } else {
            send->piece = request->sg_list[0];
            puppet.reads++;
        }
    }
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    (void)qp;
    (void)refused;
    for (unsigned i = queues.receives.first; i != queues.receives.end; i++)
        puppet_require(queues.receives.items[i % DEPTH].id != request->wr_id,
                       "no buffer is posted twice");
    queues.receives.items[queues.receives.end++ % DEPTH] =
        (struct request){request->wr_id, request->sg_list[0], true};
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions)
{
    int count = 0;

    (void)cq;
    while (count < capacity && queues.first_completion != queues.end_completion)
        completions[count++] = queues.completions[queues.first_completion++ % DEPTH];
    return count;
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *base, size_t length, int access)
{
    (void)access;
    for (uint32_t i = 0; i < REGIONS; i++) {
        if (!regions[i].addr) {
            regions[i] =
                (struct ibv_mr){.pd = pd, .addr = base, .length = length, .lkey = i, .rkey = i};
            return &regions[i];
        }
    }
    puppet_require(false, "regions do not pile up");
    return NULL;
}

static int dereg_mr(struct ibv_mr *region)
{
    puppet_require(region->addr != NULL, "no region is deregistered twice");
    region->addr = NULL;
    return 0;
}

size_t puppet_card_regions(void)
{
    size_t count = 0;

    for (size_t i = 0; i < REGIONS; i++)
        count += regions[i].addr != NULL;
    return count;
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
    static struct ibv_qp qp;

    (void)attributes;
    memset(&queues, 0, sizeof queues);
    qp.context = pd->context;
    return &qp;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    (void)qp;
    (void)mask;
    queues.broken |= attributes->qp_state == IBV_QPS_ERR;
    return 0;
}

static struct ibv_cq *create_cq(struct ibv_context *context, int size, void *owner,
                                struct ibv_comp_channel *channel, int vector)
{
    static struct ibv_cq cq;

    (void)size;
    (void)owner;
    (void)channel;
    (void)vector;
    cq.context = context;
    return &cq;
}

static struct ibv_comp_channel *create_comp_channel(struct ibv_context *context)
{
    static struct ibv_comp_channel channel;

    channel.context = context;
    channel.fd = eventfd(0, EFD_CLOEXEC);
    return &channel;
}

static int destroy_comp_channel(struct ibv_comp_channel *channel)
{
    return close(channel->fd);
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
    static struct ibv_pd pd;

    pd.context = context;
    return &pd;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define IDLE(name, ...)          \
    static int name(__VA_ARGS__) \
    {                            \
        return 0;                \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define UNUSED __attribute__((unused))

IDLE(req_notify_cq, struct ibv_cq *cq UNUSED, int solicited UNUSED)
IDLE(destroy_qp, struct ibv_qp *qp UNUSED)
IDLE(destroy_cq, struct ibv_cq *cq UNUSED)
IDLE(dealloc_pd, struct ibv_pd *pd UNUSED)
IDLE(init_qp_attr, struct rdma_cm_id *id UNUSED, struct ibv_qp_attr *attributes UNUSED,
     int *mask UNUSED)

static void ack_cq_events(struct ibv_cq *cq UNUSED, unsigned count UNUSED)
{
}

static int query_device(struct ibv_context *context UNUSED, struct ibv_device_attr *limits)
{
    *limits = (struct ibv_device_attr){.max_qp_rd_atom = 4, .max_qp_init_rd_atom = 4};
    return 0;
}

static int query_port(struct ibv_context *context UNUSED, uint8_t number UNUSED,
                      struct _compat_ibv_port_attr *compat)
{
    struct ibv_port_attr *const port = (struct ibv_port_attr *)compat;

    port->link_layer = IBV_LINK_LAYER_ETHERNET;
    port->active_mtu = IBV_MTU_4096;
    return 0;
}

static struct ibv_context *open_device(struct ibv_device *device)
{
    static struct ibv_context contexts[COUNT_OF(devices)];
    struct ibv_context *const context = &contexts[device - devices];

    context->device = device;
    context->cmd_fd = -1;
    context->async_fd = eventfd(0, EFD_CLOEXEC);
    context->ops.post_send = post_send;
    context->ops.post_recv = post_recv;
    context->ops.poll_cq = poll_cq;
    context->ops.req_notify_cq = req_notify_cq;
    return context;
}

static void install(void)
{
    rdma = (struct rdma_library){
        .ibv_open_device = open_device,
        .ibv_query_device = query_device,
        .ibv_query_port = query_port,
        .ibv_alloc_pd = alloc_pd,
        .ibv_dealloc_pd = dealloc_pd,
        .ibv_reg_mr = reg_mr,
        .ibv_dereg_mr = dereg_mr,
        .ibv_create_comp_channel = create_comp_channel,
        .ibv_destroy_comp_channel = destroy_comp_channel,
        .ibv_create_cq = create_cq,
        .ibv_destroy_cq = destroy_cq,
        .ibv_ack_cq_events = ack_cq_events,
        .ibv_create_qp = create_qp,
        .ibv_modify_qp = modify_qp,
        .ibv_destroy_qp = destroy_qp,
        .rdma_init_qp_attr = init_qp_attr,
    };
}

/* Each device keeps a user for good, so that the service thread never has work to do. */
struct rdma_cm_id *puppet_card_id(bool iwarp)
{
    static struct rdma_cm_id ids[COUNT_OF(devices)];
    static struct card_user keepers[COUNT_OF(devices)];
    struct rdma_cm_id *const id = &ids[iwarp];

    if (!id->verbs) {
        install();
        devices[iwarp].transport_type = iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
        id->verbs = card_join(&devices[iwarp], &keepers[iwarp])->context;
        id->route.addr.src_sin.sin_family = AF_INET;
        id->route.addr.dst_sin.sin_family = AF_INET;
    }
    return id;
}
