#include "rdma/cm.h"

#include "base/clock.h"
#include "base/own_fd.h"
#include "base/real.h"
#include "link/service.h"

#include <errno.h>
#include <string.h>

#define BACKLOG 16
#define RESOLVE_TIMEOUT_MS 2000
#define NO_DEVICE_MEMORY (5 * SECOND)

/* Soft-RoCE takes 7 to mean for ever. */
#define TRANSPORT_RETRIES 6

static struct {
    struct rdma_event_channel *channel;
    size_t holds; /* every open id is one */
    struct task task;
    uint64_t no_device_until;
} events;

static int result(int status)
{
    if (status == 0)
        return 0;
    return errno != 0 ? errno : EIO;
}

static bool translate(enum rdma_cm_event_type from, enum cm_event_type *to)
{
    switch (from) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        *to = CM_ADDRESS_RESOLVED;
        return true;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        *to = CM_ROUTE_RESOLVED;
        return true;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        *to = CM_REQUEST;
        return true;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        *to = CM_ACCEPTED;
        return true;
    case RDMA_CM_EVENT_ESTABLISHED:
        *to = CM_ESTABLISHED;
        return true;
    case RDMA_CM_EVENT_REJECTED:
        *to = CM_REFUSED;
        return true;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        *to = CM_NO_DEVICE;
        return true;
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_DISCONNECTED:
        *to = CM_ENDED;
        return true;
    default:
        return false;
    }
}

/* The event is acknowledged before it is handled, since closing an id waits for that. */
static void dispatch(struct rdma_cm_event *raw)
{
    const struct rdma_conn_param *const peer = &raw->param.conn;
    struct cm_event event = {
        .peer_queue_pair = peer->qp_num,
        .read_depth = (uint8_t)min_size(peer->initiator_depth, peer->responder_resources),
    };
    const bool known = translate(raw->event, &event.type);
    const bool request = known && event.type == CM_REQUEST;
    struct cm_id *const cm = request ? raw->listen_id->context : raw->id->context;

    if (request) {
        event.request = raw->id;
        events.holds++;
    }
    if (peer->private_data)
        memcpy(event.data, peer->private_data, min_size(peer->private_data_len, sizeof event.data));
    rdma.rdma_ack_cm_event(raw);
    if (known)
        cm->handle(cm, &event);
}

static void take_events(struct task *task)
{
    struct rdma_cm_event *raw;

    (void)task;
    while (events.channel && rdma.rdma_get_cm_event(events.channel, &raw) == 0)
        dispatch(raw);
    /* After a change of credentials that Shunt did not see, it would stay readable for ever. */
    if (events.channel && errno == EACCES)
        service_unwatch(events.channel->fd);
}

static void close_channel(void)
{
    if (events.task.enrolled) {
        service_unwatch(events.channel->fd);
        service_retire(&events.task);
    }
    own_fd_unguard(events.channel->fd);
    rdma.rdma_destroy_event_channel(events.channel);
    events.channel = NULL;
    events.task = (struct task){0};
}

static enum reason open_channel(void)
{
    const enum reason reason = library_load();

    if (reason != REASON_NONE)
        return reason;
    if (clock_now() < events.no_device_until)
        return REASON_NO_DEVICE;
    events.channel = rdma.rdma_create_event_channel();
    if (!events.channel) {
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
            return REASON_RESOURCES;
        events.no_device_until = clock_now() + NO_DEVICE_MEMORY;
        return REASON_NO_DEVICE;
    }
    if (library_move_event_fd(&events.channel->fd) && service_enrol(&events.task, take_events) &&
        service_watch(&events.task, events.channel->fd, EPOLLIN))
        return REASON_NONE;
    close_channel();
    return REASON_RESOURCES;
}

enum reason cm_hold(void)
{
    const enum reason reason = events.channel ? REASON_NONE : open_channel();

    if (reason == REASON_NONE)
        events.holds++;
    return reason;
}

void cm_release(void)
{
    if (--events.holds == 0)
        close_channel();
}

void cm_look_again(void)
{
    events.no_device_until = 0;
}

void cm_after_fork(void)
{
    if (events.channel)
        own_fd_close(events.channel->fd);
    events.channel = NULL;
    events.holds = 0;
    events.task = (struct task){0};
}

/* librdmacm opens a context of its own with the first id on a device, and never closes it. */
static void protect_library_fd(int *fd)
{
    if (*fd >= 0 && !own_fd_is(*fd) && !library_is_shared() && !library_move_fd(fd))
        own_fd_guard(*fd);
}

int cm_bind(struct cm_id *cm, const union endpoint *local)
{
    union endpoint address = *local;

    if (rdma.rdma_create_id(events.channel, &cm->id, cm, RDMA_PS_TCP) != 0) {
        cm->id = NULL;
        return result(-1);
    }
    events.holds++;
    if (rdma.rdma_bind_addr(cm->id, &address.any) != 0)
        return result(-1);
    if (!cm->id->verbs)
        return ENODEV;
    protect_library_fd(&cm->id->verbs->cmd_fd);
    protect_library_fd(&cm->id->verbs->async_fd);
    return 0;
}

int cm_listen(struct cm_id *cm)
{
    return result(rdma.rdma_listen(cm->id, BACKLOG));
}

int cm_resolve_address(struct cm_id *cm, const union endpoint *peer)
{
    union endpoint address = *peer;

    return result(rdma.rdma_resolve_addr(cm->id, NULL, &address.any, RESOLVE_TIMEOUT_MS));
}

int cm_resolve_route(struct cm_id *cm)
{
    return result(rdma.rdma_resolve_route(cm->id, RESOLVE_TIMEOUT_MS));
}

/* Credits are exact, so a message that finds no receive is a fault and is not retried. */
static struct rdma_conn_param parameters_of(const struct cm_offer *offer)
{
    return (struct rdma_conn_param){
        .private_data = offer->data,
        .private_data_len = offer->length,
        .responder_resources = offer->read_depth,
        .initiator_depth = offer->read_depth,
        .retry_count = TRANSPORT_RETRIES,
        .rnr_retry_count = 0,
        .qp_num = offer->queue_pair,
    };
}

int cm_connect(struct cm_id *cm, const struct cm_offer *offer)
{
    struct rdma_conn_param parameters = parameters_of(offer);

    return result(rdma.rdma_connect(cm->id, &parameters));
}

int cm_accept(struct cm_id *cm, const struct cm_offer *offer)
{
    struct rdma_conn_param parameters = parameters_of(offer);

    return result(rdma.rdma_accept(cm->id, &parameters));
}

int cm_establish(struct cm_id *cm)
{
    return result(rdma.rdma_establish(cm->id));
}

void cm_adopt(struct cm_id *cm, struct rdma_cm_id *id)
{
    cm->id = id;
    id->context = cm;
}

void cm_refuse(struct rdma_cm_id *request, const void *data, uint8_t length)
{
    rdma.rdma_reject(request, data, length);
    rdma.rdma_destroy_id(request);
    cm_release();
}

void cm_heard_early(struct cm_id *cm)
{
    if (cm->id)
        rdma.rdma_notify(cm->id, IBV_EVENT_COMM_EST);
}

void cm_close(struct cm_id *cm)
{
    if (!cm->id)
        return;
    rdma.rdma_destroy_id(cm->id);
    cm->id = NULL;
    cm_release();
}

void cm_addresses(const struct rdma_cm_id *id, union endpoint *local, union endpoint *peer)
{
    endpoint_set(local, &id->route.addr.src_addr, sizeof id->route.addr.src_storage);
    endpoint_set(peer, &id->route.addr.dst_addr, sizeof id->route.addr.dst_storage);
}
