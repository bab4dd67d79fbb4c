#include "peer/route.h"

#include "base/sys.h"
#include "peer/netdev.h"

#include <errno.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <string.h>

struct route_flow route_flow_of(int fd, const union endpoint *local, const union endpoint *peer)
{
    /* An IPv6 socket with v4-mapped addresses answers at the IPv4 level. */
    const bool v4 = peer->any.sa_family == AF_INET;
    const int level = v4 ? IPPROTO_IP : IPPROTO_IPV6;
    struct tcp_info info = {0};
    socklen_t length = sizeof info;
    struct stat status = {0};

    sys_getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length);
    sys_fstat(fd, &status);
    return (struct route_flow){
        .key = {.from = *local,
                .to = *peer,
                .device = (uint32_t)sys_get_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX),
                .mark = (uint32_t)sys_get_option(fd, SOL_SOCKET, SO_MARK),
                .user = status.st_uid,
                .protocol = IPPROTO_TCP,
                .tos = IPTOS_DSCP(sys_get_option(fd, level, v4 ? IP_TOS : IPV6_TCLASS))},
        .mtu = (uint32_t)sys_get_option(fd, level, v4 ? IP_MTU : IPV6_MTU),
        .advertised_mss = info.tcpi_advmss,
    };
}

static enum detail detail_for(int error)
{
    if (error == ENETUNREACH || error == EHOSTUNREACH || error == ENODEV)
        return DETAIL_NO_ROUTE;
    return detail_of_error(error == EAGAIN ? ENOMEM : error, DETAIL_ROUTE_HIDDEN);
}

/*
 * A socket keeps to its bound device, but an IPv6 lookup does so only if it has no source address.
 * A VRF yields one of its own devices either way.
 */
static int find_route(int fib, const struct fib_key *key, struct fib_route *route)
{
    int error = fib_lookup(fib, key, route);

    if (error != 0 || key->device == 0 || key->device == route->device || route->is_local)
        return error;

    struct fib_key sourceless = *key;
    struct fib_route strict;

    sourceless.from = (union endpoint){0};
    error = fib_lookup(fib, &sourceless, &strict);
    if (strict.device == key->device)
        *route = strict;
    return error;
}

/*
 * Only root may read IPsec's policies, but their headers come off the socket's MTU and not off the
 * route's. In tunnel mode they come off the outer route's, so a smaller MTU on the inner route
 * hides them. The MSS that the socket first advertised is the outer route's too, and can give a
 * tunnel away. It vouches for a narrow route only if nothing else has lowered it, and if the
 * route's MTU is as old as it is.
 */
static enum detail check_overhead(int fib, const struct route_flow *flow,
                                  const struct fib_route *route)
{
    const int family = flow->key.to.any.sa_family;
    const size_t headers =
        sizeof(struct tcphdr) + (family == AF_INET ? sizeof(struct iphdr) : sizeof(struct ip6_hdr));
    uint32_t device_mtu;
    const int error = netdev_mtu(fib, route->device, family, &device_mtu);

    if (error != 0)
        return detail_for(error);

    const size_t most = family == AF_INET ? IP_MAXPACKET : SIZE_MAX;
    const size_t mtu = min_size(route->mtu != 0 ? route->mtu : device_mtu, most);

    if (mtu < min_size(device_mtu, most) &&
        (route->is_learnt || route->sets_mss || flow->may_clamp_mss))
        return DETAIL_NARROW_ROUTE;
    /* The socket has yet to notice that its route has changed. */
    if (flow->mtu > mtu)
        return DETAIL_ROUTE_UNKNOWN;
    return flow->mtu < mtu || flow->advertised_mss + headers > mtu ? DETAIL_IPSEC : DETAIL_NONE;
}

/* Whether a rule on the mark, user, port or TOS sends it to a next hop that RDMA would not use. */
static bool is_steered(int fib, const struct fib_key *key, const struct fib_route *route,
                       uint32_t rdma_device)
{
    struct fib_key plain = {.from = key->from, .to = key->to, .device = key->device};
    struct fib_route other;

    /* Within one table, next hops differ only to spread the load. */
    if (fib_lookup(fib, &plain, &other) == 0 && other.table == route->table)
        return false;
    plain.device = rdma_device;
    return fib_lookup(fib, &plain, &other) != 0 || other.device != route->device ||
           memcmp(other.gateway, route->gateway, sizeof other.gateway) != 0;
}

/*
 * RDMA leaves by the device that has the local address, whatever the routes say. TCP may well leave
 * by another card of the same subnet; but not by a virtual device, or by one that the program
 * chose.
 */
static enum detail check_way_out(int fib, const struct fib_key *key, const struct fib_route *route)
{
    const struct fib_key own_address = {.to = key->from, .device = key->device};
    struct netdev device;
    struct fib_route home;
    const int error = netdev_describe(fib, route->device, &device);

    if (error != 0)
        return detail_for(error);
    if (device.tunnels)
        return DETAIL_TUNNEL;
    if (fib_match(fib, &own_address, &home) != 0 || !home.is_local)
        return key->device != 0 ? DETAIL_OTHER_DEVICE : DETAIL_NO_ROUTE;
    if (home.device != route->device && (!device.has_hardware || key->device == route->device))
        return DETAIL_OTHER_DEVICE;
    return is_steered(fib, key, route, home.device) ? DETAIL_STEERED : DETAIL_NONE;
}

static enum detail check(int fib, const struct route_flow *flow)
{
    struct fib_route route;
    const int error = find_route(fib, &flow->key, &route);

    if (error != 0)
        return detail_for(error);
    if (route.encapsulates)
        return DETAIL_TUNNEL;

    const enum detail detail = check_overhead(fib, flow, &route);

    return detail != DETAIL_NONE || route.is_local ? detail
                                                   : check_way_out(fib, &flow->key, &route);
}

enum detail route_check(const struct route_flow *flow)
{
    if (flow->mtu == 0)
        return DETAIL_ROUTE_UNKNOWN;

    const int fib = fib_open();

    if (fib < 0)
        return detail_for(errno);

    const enum detail detail = check(fib, flow);

    sys_close(fib);
    return detail;
}
