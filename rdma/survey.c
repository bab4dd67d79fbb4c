#include "rdma/survey.h"

#include "base/sys.h"
#include "rdma/library.h"
#include "rdma/nodes.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#define STEP_TIMEOUT_MS 2000

static enum survey_fabric fabric_of(const struct ibv_device *device, uint8_t link_layer)
{
    if (device->transport_type == IBV_TRANSPORT_IWARP)
        return SURVEY_IWARP;
    if (device->transport_type != IBV_TRANSPORT_IB)
        return SURVEY_UNKNOWN;
    return link_layer == IBV_LINK_LAYER_ETHERNET ? SURVEY_ROCE : SURVEY_INFINIBAND;
}

static const char *state_name(enum ibv_port_state state)
{
    switch (state) {
    case IBV_PORT_DOWN:
        return "down";
    case IBV_PORT_INIT:
        return "initializing";
    case IBV_PORT_ARMED:
        return "armed";
    case IBV_PORT_ACTIVE:
    case IBV_PORT_ACTIVE_DEFER:
        return "active";
    default:
        return "unknown";
    }
}

static void copy_name(char name[RECORD_DEVICE_SIZE], const struct ibv_device *device)
{
    snprintf(name, RECORD_DEVICE_SIZE, "%.*s", RECORD_DEVICE_SIZE - 1, device->name);
}

static struct survey_port unknown_port(const struct ibv_device *device, int error)
{
    struct survey_port port = {.error = error, .state = "unknown"};

    copy_name(port.device, device);
    return port;
}

static struct survey_port describe_port(struct ibv_context *context, uint8_t number)
{
    struct ibv_port_attr attributes = {0};
    const int error =
        rdma.ibv_query_port(context, number, (struct _compat_ibv_port_attr *)&attributes);
    struct survey_port port = unknown_port(context->device, error);

    port.port = number;
    port.lacks_guid = rdma.ibv_get_device_guid(context->device) == 0;
    if (error == 0) {
        port.fabric = fabric_of(context->device, attributes.link_layer);
        port.state = state_name(attributes.state);
        port.active = attributes.state >= IBV_PORT_ACTIVE;
    }
    return port;
}

static size_t describe_device(struct ibv_device *device, struct survey_port *ports, size_t capacity)
{
    struct ibv_context *const context = library_open_device(device);
    struct ibv_device_attr attributes;
    size_t count = 0;

    if (!context) {
        ports[0] = unknown_port(device, errno);
        return 1;
    }

    const int error = rdma.ibv_query_device(context, &attributes);

    if (error != 0)
        ports[count++] = unknown_port(device, error);
    for (; error == 0 && count < attributes.phys_port_cnt && count < capacity; count++)
        ports[count] = describe_port(context, (uint8_t)(count + 1));
    rdma.ibv_close_device(context);
    return count;
}

enum reason survey_libraries(const char **fault)
{
    const enum reason reason = library_load();

    *fault = library_fault();
    return reason;
}

size_t survey_ports(struct survey_port *ports, size_t capacity)
{
    struct ibv_device **const devices =
        library_load() == REASON_NONE ? rdma.ibv_get_device_list(NULL) : NULL;
    size_t count = 0;

    if (!devices)
        return 0;
    for (size_t i = 0; devices[i] && count < capacity; i++)
        count += describe_device(devices[i], ports + count, capacity - count);
    rdma.ibv_free_device_list(devices);
    return count;
}

/* The id that the next event is about. NULL, with errno, unless that event is the one wanted. */
static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type wanted)
{
    struct pollfd ready = {.fd = channel->fd, .events = POLLIN};
    struct timespec patience = {.tv_sec = STEP_TIMEOUT_MS / 1000};
    struct rdma_cm_event *event;

    errno = ETIMEDOUT;
    if (sys_call(SYS_ppoll, &ready, 1, &patience, NULL, 0) != 1 ||
        rdma.rdma_get_cm_event(channel, &event) != 0)
        return NULL;

    struct rdma_cm_id *const id = event->event == wanted ? event->id : NULL;
    const int error = event->status < 0 ? -event->status : ECONNREFUSED;

    rdma.rdma_ack_cm_event(event);
    errno = error;
    return id;
}

/* The call is never accepted. It names queue pair 0, which no connection can have. */
static struct rdma_cm_id *call(struct rdma_cm_id *caller, struct rdma_cm_id *listener,
                               union endpoint *source, int tos)
{
    struct sockaddr *const destination = rdma_get_local_addr(listener);
    struct rdma_conn_param parameters = {0};
    uint8_t class = (uint8_t)tos;

    if (tos >= 0 &&
        rdma.rdma_set_option(caller, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &class, sizeof class) != 0)
        return NULL;
    if (rdma.rdma_listen(listener, 1) != 0 ||
        rdma.rdma_resolve_addr(caller, &source->any, destination, STEP_TIMEOUT_MS) != 0 ||
        !await(caller->channel, RDMA_CM_EVENT_ADDR_RESOLVED) ||
        rdma.rdma_resolve_route(caller, STEP_TIMEOUT_MS) != 0 ||
        !await(caller->channel, RDMA_CM_EVENT_ROUTE_RESOLVED) ||
        rdma.rdma_connect(caller, &parameters) != 0)
        return NULL;
    return await(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
}

static void read_gid_type(const struct rdma_cm_id *id, unsigned index, struct survey_path *path)
{
    char name[IBV_SYSFS_PATH_MAX + 64];

    snprintf(name, sizeof name, "%s/ports/%u/gid_attrs/types/%u", id->verbs->device->ibdev_path,
             id->port_num, index);
    if (sys_read_text(name, path->gid_type, sizeof path->gid_type) > 0)
        path->gid_type[strcspn(path->gid_type, "\n")] = '\0';
}

static int read_request(struct rdma_cm_id *request, struct survey_path *path)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTR};
    int mask;

    if (rdma.rdma_init_qp_attr(request, &attributes, &mask) != 0)
        return errno;
    if (path->fabric == SURVEY_ROCE)
        path->tos = attributes.ah_attr.grh.traffic_class;
    path->service_level = attributes.ah_attr.sl;
    path->mtu = 128U << attributes.path_mtu;
    read_gid_type(request, attributes.ah_attr.grh.sgid_index, path);
    return 0;
}

/*
 * The kernel shows its default class and GID type to root alone, in configfs, and the subnet
 * manager picks the service level. A call to oneself arrives with all of them.
 */
static int probe(struct rdma_cm_id *listener, union endpoint *source, int tos,
                 struct survey_path *path)
{
    struct rdma_cm_id *caller;

    if (rdma.rdma_create_id(listener->channel, &caller, NULL, RDMA_PS_TCP) != 0)
        return errno;

    struct rdma_cm_id *const request = call(caller, listener, source, tos);
    const int error = request ? read_request(request, path) : errno;

    if (request)
        rdma.rdma_destroy_id(request);
    rdma.rdma_destroy_id(caller);
    return error;
}

static bool bind_and_probe(struct rdma_event_channel *channel, union endpoint *address, int tos,
                           struct survey_path *path)
{
    struct rdma_cm_id *id;

    if (library_bars_address(channel, address) ||
        rdma.rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) != 0)
        return false;

    const bool served = rdma.rdma_bind_addr(id, &address->any) == 0 && id->verbs;

    if (served) {
        const struct survey_port port = describe_port(id->verbs, id->port_num);

        *path = (struct survey_path){
            .port = port.port, .fabric = port.fabric, .tos = tos < 0 ? 0 : (uint8_t)tos};
        copy_name(path->device, id->verbs->device);
        if (path->fabric != SURVEY_IWARP)
            path->error = probe(id, address, tos, path);
    }
    rdma.rdma_destroy_id(id);
    return served;
}

bool survey_address(const union endpoint *address, int tos, struct survey_path *path)
{
    union endpoint any_port = *address;
    struct rdma_event_channel *const channel =
        library_load() == REASON_NONE && nodes_survey().cm_error == 0
            ? rdma.rdma_create_event_channel()
            : NULL;

    if (!channel)
        return false;
    any_port.v4.sin_port = 0; /* the port lies at the same place in both families */

    const bool served = bind_and_probe(channel, &any_port, tos, path);

    rdma.rdma_destroy_event_channel(channel);
    return served;
}
