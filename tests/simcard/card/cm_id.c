/* The connection manager's channels, events, ids and ports. */
#include "tests/simcard/card/cm.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIRST_FREE_PORT 61000
#define DEFAULT_ACK_TIMEOUT 19

struct channel {
    struct rdma_event_channel rdma;
    struct mailbox events;
    unsigned ids;
};

struct event {
    struct rdma_cm_event rdma;
    struct list_node node;
    uint8_t private_data[UINT8_MAX];
};

static struct list ids;
static struct table by_number;

static struct channel *channel_of(struct rdma_event_channel *rdma)
{
    return CONTAINER_OF(rdma, struct channel, rdma);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    struct channel *const channel = allocate(sizeof *channel);

    channel->rdma.fd = mailbox_open(&channel->events);
    if (channel->rdma.fd >= 0)
        return &channel->rdma;
    free(channel);
    return refuse(EMFILE);
}

void rdma_destroy_event_channel(struct rdma_event_channel *rdma)
{
    struct channel *const channel = channel_of(rdma);

    close(rdma->fd);

    INSIDE_CARD;

    REQUIRE(channel->ids == 0, "an event channel was destroyed before its ids");
    mailbox_close(&channel->events);
    free(channel);
}

struct rdma_cm_event *id_announce(struct id *id, enum rdma_cm_event_type type, int status)
{
    struct event *const event = allocate(sizeof *event);

    event->rdma = (struct rdma_cm_event){.id = &id->rdma, .event = type, .status = status};
    mailbox_put(&channel_of(id->rdma.channel)->events, &event->node);
    return &event->rdma;
}

void event_attach(struct rdma_cm_event *rdma, const struct rdma_conn_param *parameters,
                  uint8_t room)
{
    struct event *const event = CONTAINER_OF(rdma, struct event, rdma);
    struct rdma_conn_param *const shown = &rdma->param.conn;

    *shown = *parameters;
    shown->responder_resources = parameters->initiator_depth;
    shown->initiator_depth = parameters->responder_resources;
    memcpy(event->private_data, parameters->private_data, parameters->private_data_len);
    if (card.settings.iwarp)
        shown->qp_num = 0;
    else
        shown->private_data_len = room;
    shown->private_data = shown->private_data_len > 0 ? event->private_data : NULL;
}

/* A request counts against the listener. */
static struct id *owner_of(const struct rdma_cm_event *event)
{
    return id_of(event->listen_id ? event->listen_id : event->id);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **result)
{
    INSIDE_CARD;

    if (card.settings.denies_events)
        return fail_with(EACCES);

    struct list_node *const node = mailbox_take(&channel_of(channel)->events, channel->fd);

    if (!node)
        return -1;
    *result = &CONTAINER_OF(node, struct event, node)->rdma;
    owner_of(*result)->unacknowledged_events++;
    return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *rdma)
{
    INSIDE_CARD;
    struct event *const event = CONTAINER_OF(rdma, struct event, rdma);

    owner_of(rdma)->unacknowledged_events--;
    explicit_bzero(event, sizeof *event);
    free(event);
    return 0;
}

struct id *id_new(struct rdma_event_channel *channel, void *context)
{
    struct id *const id = allocate(sizeof *id);

    id->rdma = (struct rdma_cm_id){
        .channel = channel, .context = context, .ps = RDMA_PS_TCP, .qp_type = IBV_QPT_RC};
    id->number = table_add(&by_number, id);
    id->ack_timeout = DEFAULT_ACK_TIMEOUT;
    channel_of(channel)->ids++;
    list_append(&ids, &id->node);
    card.counters.ids++;
    return id;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **result, void *context,
                   enum rdma_port_space space)
{
    INSIDE_CARD;

    REQUIRE(channel && space == RDMA_PS_TCP, "only asynchronous RDMA_PS_TCP ids are simulated");
    *result = &id_new(channel, context)->rdma;
    return 0;
}

static void free_id(struct id *id)
{
    handshake_abandon(id);
    channel_of(id->rdma.channel)->ids--;
    list_remove(&ids, &id->node);
    table_remove(&by_number, id->number);
    card.counters.ids--;
    free(id);
}

static void withdraw_events(struct id *id)
{
    struct mailbox *const mailbox = &channel_of(id->rdma.channel)->events;

    LIST_EACH (node, &mailbox->events) {
        struct event *const event = CONTAINER_OF(node, struct event, node);

        if (owner_of(&event->rdma) != id)
            continue;
        if (event->rdma.listen_id)
            free_id(id_of(event->rdma.id));
        mailbox_withdraw(mailbox, node);
        free(event);
    }
}

void id_stick(struct id *id, enum simcard_call call)
{
    id->in_call = true;
    card.counters.stuck_calls++;
    while (card.settings.iwarp && card.settings.stuck == call)
        card_nap();
    card.counters.stuck_calls--;
    id->in_call = false;
}

static bool is_shaking_hands(const struct id *id)
{
    return card.settings.iwarp && (id->state == ID_CALLING || id->state == ID_ACCEPTED);
}

int rdma_destroy_id(struct rdma_cm_id *rdma)
{
    INSIDE_CARD;
    struct id *const id = id_of(rdma);

    REQUIRE(id->unacknowledged_events == 0, "destroying an id hangs until its events are acked");
    REQUIRE(!id->in_call && !is_shaking_hands(id), "destroying an id waits for its iWARP call");
    withdraw_events(id);
    free_id(id);
    return 0;
}

#define FIND_ID(id, condition)                                     \
    LIST_EACH (node, &ids) {                                       \
        struct id *const id = CONTAINER_OF(node, struct id, node); \
                                                                   \
        if (condition)                                             \
            return id;                                             \
    }                                                              \
    return NULL

struct id *id_find(uint32_t number)
{
    return table_find(&by_number, number);
}

static struct id *id_bound_to(const union endpoint *address)
{
    FIND_ID(id, id->owns_port && endpoint_equal(id_source(id), address));
}

static struct id *id_connected_by(uint32_t queue_pair)
{
    FIND_ID(id, id->queue_pair == queue_pair &&
                    (id->state == ID_CONNECTED || id->state == ID_ACCEPTED));
}

bool cm_is_shaking_hands(uint32_t queue_pair)
{
    FIND_ID(id, id->queue_pair == queue_pair && is_shaking_hands(id));
}

struct id *id_listening_at(const union endpoint *address)
{
    struct id *const id = id_bound_to(address);

    return id && id->state == ID_LISTENING ? id : NULL;
}

bool id_is_removed(const struct id *id)
{
    return id->device && device_is_removed(id->device);
}

int rdma_set_option(struct rdma_cm_id *rdma, int level, int name, void *value, size_t length)
{
    INSIDE_CARD;

    if (level != RDMA_OPTION_ID)
        return fail_with(ENOSYS);
    if (name == RDMA_OPTION_ID_ACK_TIMEOUT) {
        REQUIRE(length == 1, "the ACK timeout is one byte");
        id_of(rdma)->ack_timeout = *(const uint8_t *)value;
    }
    if (name == RDMA_OPTION_ID_TOS) {
        REQUIRE(length == 1, "the type of service is one byte");
        id_of(rdma)->tos = *(const uint8_t *)value;
    }
    return 0;
}

static void copy_address(union endpoint *to, const struct sockaddr *address)
{
    const socklen_t length = endpoint_length((const union endpoint *)address);

    REQUIRE(endpoint_set(to, address, length) && to->any.sa_family == address->sa_family,
            "an address is neither plain IPv4 nor plain IPv6");
    REQUIRE(!endpoint_is_loopback(to), "rdma_cm takes a loopback address for the wildcard");
}

int rdma_bind_addr(struct rdma_cm_id *rdma, struct sockaddr *address)
{
    static uint16_t free_port = FIRST_FREE_PORT;
    INSIDE_CARD;
    struct id *const id = id_of(rdma);
    union endpoint *const source = id_source(id);

    REQUIRE(id->state == ID_IDLE, "an id was bound twice");
    copy_address(source, address);
    while (endpoint_port(source) == 0 || (id_bound_to(source) && !endpoint_port((void *)address)))
        source->v4.sin_port = htons(free_port++);
    if (id_bound_to(source))
        return fail_with(EADDRINUSE);
    rdma->verbs = id->device = device_for(address);
    if (!rdma->verbs)
        return -1;
    rdma->port_num = 1;
    id->owns_port = true;
    id->state = ID_BOUND;
    return 0;
}

int rdma_listen(struct rdma_cm_id *rdma, int backlog)
{
    INSIDE_CARD;

    (void)backlog;
    id_stick(id_of(rdma), SIMCARD_LISTEN);
    if (id_is_removed(id_of(rdma)))
        return fail_with(ENODEV);
    REQUIRE(id_of(rdma)->state == ID_BOUND, "only a bound id may listen");
    id_of(rdma)->state = ID_LISTENING;
    id_of(rdma)->traffic_class = id_of(rdma)->tos;
    return 0;
}

int rdma_resolve_addr(struct rdma_cm_id *rdma, struct sockaddr *source,
                      struct sockaddr *destination, int timeout_ms)
{
    INSIDE_CARD;
    struct id *const id = id_of(rdma);

    (void)timeout_ms;
    if (source && id->state == ID_IDLE && rdma_bind_addr(rdma, source) != 0)
        return -1;
    if (id_is_removed(id))
        return fail_with(ENODEV);
    REQUIRE(id->state == ID_BOUND, "routing is not simulated, so a caller needs a source address");
    copy_address(id_destination(id), destination);
    id->state = ID_ADDRESSED;
    id_announce(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
    return 0;
}

static uint32_t narrowest_link(void)
{
    return MIN(card.settings.hop_mtu, MIN(card.settings.port_mtu[0], card.settings.port_mtu[1]));
}

int rdma_resolve_route(struct rdma_cm_id *rdma, int timeout_ms)
{
    INSIDE_CARD;
    struct id *const id = id_of(rdma);

    (void)timeout_ms;
    if (id_is_removed(id))
        return fail_with(ENODEV);
    REQUIRE(id->state == ID_ADDRESSED, "a route was resolved before its address");
    id->state = ID_ROUTED;
    id->path_mtu = device_mtu(id->device);
    while (card.settings.infiniband && mtu_bytes(id->path_mtu) > narrowest_link())
        id->path_mtu--;
    id->traffic_class = id->tos;
    id_announce(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
    return 0;
}

void cm_disconnected(uint32_t queue_pair)
{
    struct id *const id = id_connected_by(queue_pair);

    if (!id)
        return;
    id->state = ID_ENDED;
    id_announce(id, RDMA_CM_EVENT_DISCONNECTED, 0);
}

void cm_remove_device(void)
{
    LIST_EACH (node, &ids) {
        struct id *const id = CONTAINER_OF(node, struct id, node);

        if (!id_is_removed(id))
            continue;
        if (id->state != ID_CALLED && id->state != ID_ENDED)
            id_announce(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
        id->state = ID_ENDED;
    }
}

void cm_change_address(unsigned device)
{
    LIST_EACH (node, &ids) {
        struct id *const id = CONTAINER_OF(node, struct id, node);

        if (!id->device || device_index(id->device) != device || id->state == ID_ENDED)
            continue;
        id->is_severed = id->state >= ID_CALLING;
        if (id->state != ID_CALLED)
            id_announce(id, RDMA_CM_EVENT_ADDR_CHANGE, 0);
    }
}
