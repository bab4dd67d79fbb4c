#include "sdp/greeting.h"

#include "base/random.h"

_Static_assert(sizeof(struct greeting) <= CM_DATA_SIZE, "it must fit in a request");

/* Both ends' own numbers stand here in full, so no two links between two hosts are alike. */
struct WIRE identity {
    __be32 caller_queue_pair;
    __be32 listener_queue_pair;
    __be16 caller_port;
    __be16 listener_port;
    __be32 hash_of_addresses;
};

_Static_assert(sizeof(struct identity) == LINK_IDENTITY_SIZE, "it is the link's identity");

struct greeting greeting_refusal(enum reason reason)
{
    return (struct greeting){
        .magic = htobe32(GREETING_MAGIC), .version = GREETING_VERSION, .refusal = (uint8_t)reason};
}

struct greeting greeting_of(const struct session *session, const struct meeting_request *request)
{
    struct greeting greeting = greeting_refusal(request->refusal);

    greeting.own_port = htobe16(endpoint_port(&request->local));
    greeting.peer_port = htobe16(endpoint_port(&request->peer));
    if (request->refusal != REASON_NONE)
        return greeting;
    greeting.packet_size = htobe16(session->pair.packet_size);
    greeting.queue_pair = htobe32(session->pair.qp->qp_num);
    greeting.window = htobe32((uint32_t)session->outbox.size);
    greeting.buffer_size = htobe32((uint32_t)session->inbox.buffer_size);
    greeting.probe_address = htobe64((uintptr_t)&session->stationery->probe);
    greeting.probe_key = htobe32(session->probe_region->rkey);
    return greeting;
}

enum reason greeting_read(const struct cm_event *event, struct greeting *greeting)
{
    memcpy(greeting, event->data, sizeof *greeting);
    if (be32toh(greeting->magic) != GREETING_MAGIC)
        return REASON_NO_PEER;
    if (greeting->version != GREETING_VERSION)
        return REASON_VERSION;
    switch (greeting->refusal) {
    case REASON_NONE:
        break;
    case REASON_MEMLOCK:
    case REASON_RESOURCES:
    case REASON_VERSION:
    case REASON_PROTOCOL:
    case REASON_ENCRYPTED:
    case REASON_SANDBOX:
        return greeting->refusal;
    default:
        return REASON_NO_PEER;
    }

    const uint32_t window = be32toh(greeting->window);
    const uint32_t buffer_size = be32toh(greeting->buffer_size);

    if (window < WINDOW_MIN || window > WINDOW_MAX || buffer_size < BUFFER_SIZE_MIN ||
        buffer_size > BUFFER_SIZE_MAX)
        return REASON_PROTOCOL;
    return REASON_NONE;
}

bool greeting_matches(const struct greeting *greeting, const struct rdma_cm_id *id,
                      const struct meeting_request *request)
{
    union endpoint local;
    union endpoint peer;

    cm_addresses(id, &local, &peer);
    return endpoint_same_address(&local, &request->local) &&
           endpoint_same_address(&peer, &request->peer) &&
           be16toh(greeting->own_port) == endpoint_port(&request->peer) &&
           be16toh(greeting->peer_port) == endpoint_port(&request->local);
}

/* As SDP has it: IPv4 in the last four bytes. */
static void put_address(uint8_t to[16], const union endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET6)
        memcpy(to, &endpoint->v6.sin6_addr, sizeof endpoint->v6.sin6_addr);
    else
        memcpy(to + 12, &endpoint->v4.sin_addr, sizeof endpoint->v4.sin_addr);
}

static void write_hello(struct session *session, const union endpoint *caller,
                        const union endpoint *listener)
{
    struct hello *const hello = &session->stationery->hello;
    const __be32 size = htobe32((uint32_t)session->inbox.buffer_size);

    *hello = (struct hello){
        .version = SDP_VERSION,
        .ip_version = caller->any.sa_family == AF_INET6 ? 0x60 : 0x40,
        .max_adverts = 1,
        .wanted_size = size,
    };
    if (!session->calls)
        return;
    hello->own_size = size;
    hello->port = htobe16(endpoint_port(caller));
    put_address(hello->source, caller);
    put_address(hello->destination, listener);
}

static void write_identity(struct session *session, const union endpoint *caller,
                           const union endpoint *listener, uint32_t peer_queue_pair)
{
    const uint32_t own_queue_pair = session->pair.qp->qp_num;
    uint8_t addresses[2][16] = {0};

    put_address(addresses[0], caller);
    put_address(addresses[1], listener);

    const struct identity identity = {
        .caller_queue_pair = htobe32(session->calls ? own_queue_pair : peer_queue_pair),
        .listener_queue_pair = htobe32(session->calls ? peer_queue_pair : own_queue_pair),
        .caller_port = htobe16(endpoint_port(caller)),
        .listener_port = htobe16(endpoint_port(listener)),
        .hash_of_addresses = htobe32((uint32_t)keyed_hash(0, 0, addresses, sizeof addresses)),
    };

    memcpy(session->link.identity, &identity, sizeof identity);
}

void greeting_apply(struct session *session, const struct greeting *greeting,
                    const struct cm_event *event, const struct rdma_cm_id *id)
{
    union endpoint local;
    union endpoint peer;
    const union endpoint *const caller = session->calls ? &local : &peer;
    const union endpoint *const listener = session->calls ? &peer : &local;

    session->window = min_size(session->outbox.size, be32toh(greeting->window));
    session->payload_size = min_size(session->inbox.buffer_size, be32toh(greeting->buffer_size));
    /* A Hello of one whole packet must fit a buffer. */
    pair_limit_packets(&session->pair, session->payload_size);
    if (greeting->packet_size != 0)
        pair_limit_packets(&session->pair, be16toh(greeting->packet_size));
    session->payload_size = min_size(session->payload_size, session->window / 4);
    session->payload_size -= sizeof(struct data_header);
    session->fair_share = min_size(
        session->window / 4, (KEEP_AFTER_PARTIAL - KEEP_AFTER_PAYLOAD - 1) * session->payload_size);
    session->probe_address = be64toh(greeting->probe_address);
    session->probe_key = be32toh(greeting->probe_key);
    cm_addresses(id, &local, &peer);
    write_hello(session, caller, listener);
    /* iWARP has no queue pair numbers on the wire, so there the peer's word must do. */
    write_identity(session, caller, listener,
                   session->pair.iwarp ? be32toh(greeting->queue_pair) : event->peer_queue_pair);
}
