#include "peer/fib.h"

#include "base/sys.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <string.h>

struct message {
    struct nlmsghdr header;
    union {
        struct rtmsg route;
        struct nlmsgerr error;
        char room[1024];
    };
};

int fib_open(void)
{
    return sys_socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
}

static void put(struct message *message, uint16_t type, const void *value, size_t size)
{
    struct rtattr *const attribute = (struct rtattr *)((char *)message + message->header.nlmsg_len);

    *attribute = (struct rtattr){.rta_len = (uint16_t)RTA_LENGTH(size), .rta_type = type};
    memcpy(RTA_DATA(attribute), value, size);
    message->header.nlmsg_len += RTA_SPACE(size);
}

/* Returns the address's length in bits. */
static uint8_t put_address(struct message *message, uint16_t type, const union endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET) {
        put(message, type, &endpoint->v4.sin_addr, sizeof endpoint->v4.sin_addr);
        return 32;
    }
    put(message, type, &endpoint->v6.sin6_addr, sizeof endpoint->v6.sin6_addr);
    return 128;
}

static void write_question(struct message *message, const struct fib_key *key, unsigned flags)
{
    const __be16 ports[] = {htons(endpoint_port(&key->from)), htons(endpoint_port(&key->to))};

    *message = (struct message){
        .header = {.nlmsg_len = NLMSG_SPACE(sizeof message->route),
                   .nlmsg_type = RTM_GETROUTE,
                   .nlmsg_flags = NLM_F_REQUEST},
        .route = {.rtm_family = (uint8_t)key->to.any.sa_family,
                  .rtm_tos = key->tos,
                  .rtm_flags = flags},
    };
    message->route.rtm_dst_len = put_address(message, RTA_DST, &key->to);
    if (key->from.any.sa_family != AF_UNSPEC)
        message->route.rtm_src_len = put_address(message, RTA_SRC, &key->from);
    put(message, RTA_OIF, &key->device, sizeof key->device);
    put(message, RTA_MARK, &key->mark, sizeof key->mark);
    put(message, RTA_UID, &key->user, sizeof key->user);
    if (key->protocol != 0) {
        put(message, RTA_IP_PROTO, &key->protocol, sizeof key->protocol);
        put(message, RTA_SPORT, &ports[0], sizeof ports[0]);
        put(message, RTA_DPORT, &ports[1], sizeof ports[1]);
    }
}

static void get(const struct rtattr *attribute, void *value, size_t size)
{
    memcpy(value, RTA_DATA(attribute), min_size(RTA_PAYLOAD(attribute), size));
}

static void read_metrics(const struct rtattr *metrics, struct fib_route *route)
{
    int left = (int)RTA_PAYLOAD(metrics);

    for (const struct rtattr *one = RTA_DATA(metrics); RTA_OK(one, left);
         one = RTA_NEXT(one, left)) {
        if (one->rta_type == RTAX_MTU)
            get(one, &route->mtu, sizeof route->mtu);
        route->sets_mss |= one->rta_type == RTAX_ADVMSS;
    }
}

static void read_attribute(const struct rtattr *attribute, struct fib_route *route)
{
    struct rta_cacheinfo cache = {0};

    switch (attribute->rta_type & NLA_TYPE_MASK) {
    case RTA_TABLE:
        get(attribute, &route->table, sizeof route->table);
        break;
    case RTA_OIF:
        get(attribute, &route->device, sizeof route->device);
        break;
    case RTA_GATEWAY:
    case RTA_VIA:
        get(attribute, route->gateway, sizeof route->gateway);
        break;
    case RTA_METRICS:
        read_metrics(attribute, route);
        break;
    case RTA_CACHEINFO:
        get(attribute, &cache, sizeof cache);
        route->is_learnt = cache.rta_expires != 0;
        break;
    case RTA_ENCAP_TYPE:
        route->encapsulates = true;
        break;
    default:
        break;
    }
}

static int read_answer(const struct message *message, size_t size, struct fib_route *route)
{
    if (!NLMSG_OK(&message->header, size))
        return EMSGSIZE;
    if (message->header.nlmsg_type != RTM_NEWROUTE)
        return message->error.error < 0 ? -message->error.error : EPROTO;

    int left = (int)RTM_PAYLOAD(&message->header);

    route->is_local = message->route.rtm_type == RTN_LOCAL;
    for (const struct rtattr *one = RTM_RTA(&message->route); RTA_OK(one, left);
         one = RTA_NEXT(one, left))
        read_attribute(one, route);
    return 0;
}

/* The kernel has answered by the time that send() returns. */
static int ask(int fib, const struct fib_key *key, unsigned flags, struct fib_route *route)
{
    struct message message;

    *route = (struct fib_route){0};
    write_question(&message, key, flags);
    if (sys_send(fib, &message, message.header.nlmsg_len, 0) < 0)
        return errno;

    const ssize_t size = sys_recv(fib, &message, sizeof message, 0);

    return size < 0 ? errno : read_answer(&message, (size_t)size, route);
}

int fib_lookup(int fib, const struct fib_key *key, struct fib_route *route)
{
    return ask(fib, key, RTM_F_LOOKUP_TABLE, route);
}

int fib_match(int fib, const struct fib_key *key, struct fib_route *route)
{
    return ask(fib, key, RTM_F_FIB_MATCH, route);
}
