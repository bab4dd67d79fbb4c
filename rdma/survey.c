#include "rdma/survey.h"

#include "rdma/library.h"
#include "rdma/nodes.h"

#include <errno.h>
#include <stdio.h>

static const char *transport_name(const struct ibv_device *device, uint8_t link_layer)
{
    if (device->transport_type == IBV_TRANSPORT_IWARP)
        return "iWARP";
    if (device->transport_type != IBV_TRANSPORT_IB)
        return "unknown";
    return link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE" : "InfiniBand";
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
    struct survey_port port = {.error = error, .transport = "unknown", .state = "unknown"};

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
    if (error == 0) {
        port.transport = transport_name(context->device, attributes.link_layer);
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

static bool bind_and_name(struct rdma_event_channel *channel, union endpoint *address,
                          char device[RECORD_DEVICE_SIZE])
{
    struct rdma_cm_id *id;

    if (library_bars_address(channel, address) ||
        rdma.rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) != 0)
        return false;

    const bool served = rdma.rdma_bind_addr(id, &address->any) == 0 && id->verbs;

    if (served)
        copy_name(device, id->verbs->device);
    rdma.rdma_destroy_id(id);
    return served;
}

bool survey_address(const union endpoint *address, char device[RECORD_DEVICE_SIZE])
{
    union endpoint any_port = *address;
    struct rdma_event_channel *const channel =
        library_load() == REASON_NONE && nodes_survey().cm_error == 0
            ? rdma.rdma_create_event_channel()
            : NULL;

    if (!channel)
        return false;
    any_port.v4.sin_port = 0; /* the port lies at the same place in both families */

    const bool served = bind_and_name(channel, &any_port, device);

    rdma.rdma_destroy_event_channel(channel);
    return served;
}
