/* Devices, their contexts and their asynchronous events. */
#include "tests/simcard/card/card.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#undef ibv_query_port

struct context {
    struct ibv_context ibv;
    struct list_node node;
    struct mailbox events;
};

struct async_event {
    struct list_node node;
    struct ibv_async_event ibv;
};

static struct ibv_device devices[DEVICE_COUNT] = {{.name = "sim0"}, {.name = "sim1"}};
static bool removed[DEVICE_COUNT];
static struct list contexts;

static struct context *context_of(struct ibv_context *ibv)
{
    return CONTAINER_OF(ibv, struct context, ibv);
}

unsigned device_index(const struct ibv_context *context)
{
    return (unsigned)(context->device - devices);
}

bool device_is_removed(const struct ibv_context *context)
{
    return removed[device_index(context)];
}

enum ibv_mtu device_mtu(const struct ibv_context *context)
{
    enum ibv_mtu mtu = IBV_MTU_4096;

    while (mtu_bytes(mtu) > card.settings.port_mtu[device_index(context)])
        mtu--;
    return mtu;
}

static struct ibv_device *device_at(unsigned index)
{
    devices[index].node_type = card.settings.iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
    devices[index].transport_type = card.settings.iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    return &devices[index];
}

struct ibv_device **ibv_get_device_list(int *count)
{
    INSIDE_CARD;
    struct ibv_device **const list = allocate(sizeof(struct ibv_device * [DEVICE_COUNT + 1]));
    int found = 0;

    for (unsigned i = 0; i < DEVICE_COUNT; i++)
        if (!removed[i])
            list[found++] = device_at(i);
    if (count)
        *count = found;
    return list;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    return htobe64((uint64_t)(device - devices) + 1);
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    INSIDE_CARD;

    if (removed[device - devices])
        return refuse(ENODEV);

    const int command_fd = eventfd(0, EFD_CLOEXEC);

    if (command_fd < 0)
        return NULL;

    struct context *const context = allocate(sizeof *context);

    context->ibv = (struct ibv_context){
        .device = device,
        .ops = {.post_send = post_send,
                .post_recv = post_receive,
                .poll_cq = completion_poll,
                .req_notify_cq = completion_arm},
        .cmd_fd = command_fd,
        .async_fd = mailbox_open(&context->events),
        .num_comp_vectors = SIMCARD_VECTORS,
    };
    if (card.settings.windows & SIMCARD_ALLOCATES_WINDOWS) {
        context->ibv.ops.alloc_mw = window_allocate;
        context->ibv.ops.dealloc_mw = window_free;
    }
    if (context->ibv.async_fd < 0) {
        close(command_fd);
        free(context);
        return refuse(EMFILE);
    }
    list_append(&contexts, &context->node);
    return &context->ibv;
}

static void withdraw_events(struct context *context, const struct ibv_qp *only)
{
    LIST_EACH (node, &context->events.events) {
        struct async_event *const event = CONTAINER_OF(node, struct async_event, node);

        if (!only || event->ibv.element.qp == only) {
            mailbox_withdraw(&context->events, node);
            free(event);
        }
    }
}

int ibv_close_device(struct ibv_context *ibv)
{
    struct context *const context = context_of(ibv);

    close(ibv->cmd_fd);
    close(ibv->async_fd);

    INSIDE_CARD;

    withdraw_events(context, NULL);
    mailbox_close(&context->events);
    list_remove(&contexts, &context->node);
    free(context);
    return 0;
}

struct ibv_context *device_for(const struct sockaddr *address)
{
    static struct ibv_context *kept[DEVICE_COUNT];
    const unsigned index =
        address->sa_family == AF_INET
            ? ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) % DEVICE_COUNT
            : ((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr[15] % DEVICE_COUNT;
    struct ibv_device *const device = device_at(index);

    if (removed[index])
        return refuse(ENODEV);
    if (!kept[index])
        kept[index] = ibv_open_device(device);
    return kept[index];
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    INSIDE_CARD;

    *attributes = (struct ibv_device_attr){
        .vendor_id = card.settings.vendor,
        .max_mr_size = UINT64_MAX,
        .max_qp = (int)card.settings.max_queue_pairs,
        .max_qp_wr = MAX_QUEUE_DEPTH,
        .max_sge = MAX_SEND_PIECES,
        .max_sge_rd = 1,
        .max_cqe = MAX_COMPLETIONS,
        .max_qp_rd_atom = card.settings.max_reads,
        .max_qp_init_rd_atom = card.settings.max_reads,
        .phys_port_cnt = 1,
    };
    if (card.settings.windows & SIMCARD_ADVERTISES_WINDOWS) {
        attributes->device_cap_flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
        attributes->max_mw = TABLE_SLOTS;
    }
    return device_is_removed(context) ? EIO : 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *compat)
{
    INSIDE_CARD;
    struct ibv_port_attr *const attributes = (struct ibv_port_attr *)compat;

    if (port != 1)
        return EINVAL;
    attributes->state = IBV_PORT_ACTIVE;
    attributes->max_mtu = IBV_MTU_4096;
    attributes->active_mtu = device_mtu(context);
    attributes->max_msg_sz = card.settings.max_message;
    attributes->link_layer =
        card.settings.infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
    return device_is_removed(context) ? EIO : 0;
}

static void raise_event(struct context *context, struct ibv_qp *qp, enum ibv_event_type type)
{
    struct async_event *const event = allocate(sizeof *event);

    event->ibv = (struct ibv_async_event){.element.qp = qp, .event_type = type};
    mailbox_put(&context->events, &event->node);
}

void device_raise(struct ibv_qp *qp, enum ibv_event_type type)
{
    raise_event(context_of(qp->context), qp, type);
}

void device_forget(struct ibv_qp *qp)
{
    withdraw_events(context_of(qp->context), qp);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *result)
{
    INSIDE_CARD;
    struct list_node *const node = mailbox_take(&context_of(context)->events, context->async_fd);

    if (!node)
        return -1;

    struct async_event *const event = CONTAINER_OF(node, struct async_event, node);

    *result = event->ibv;
    free(event);
    if (result->element.qp)
        CONTAINER_OF(result->element.qp, struct queue_pair, ibv)->unacknowledged_events++;
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    INSIDE_CARD;

    if (event->element.qp)
        CONTAINER_OF(event->element.qp, struct queue_pair, ibv)->unacknowledged_events--;
}

void device_remove(unsigned index)
{
    removed[index] = true;
    LIST_EACH (node, &contexts) {
        struct context *const context = CONTAINER_OF(node, struct context, node);

        if (device_is_removed(&context->ibv)) {
            raise_event(context, NULL, IBV_EVENT_DEVICE_FATAL);
            mailbox_break(&context->events);
        }
    }
    completion_break_channels();
    cm_remove_device();
}
