#include "socket/call/options.h"

#include "base/compiler.h"
#include "base/sys.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

/* clang-format off */
static const int socket_options[] = {
    SO_REUSEADDR, SO_REUSEPORT, SO_KEEPALIVE, SO_LINGER, SO_OOBINLINE, SO_DEBUG, SO_BROADCAST,
    SO_SNDBUF, SO_RCVBUF, SO_SNDBUFFORCE, SO_RCVBUFFORCE, SO_SNDLOWAT,
    SO_RCVTIMEO_OLD, SO_SNDTIMEO_OLD, SO_RCVTIMEO_NEW, SO_SNDTIMEO_NEW,
    SO_PRIORITY, SO_MARK, SO_DONTROUTE, SO_BINDTODEVICE, SO_BINDTOIFINDEX,
    SO_INCOMING_CPU, SO_BUSY_POLL, SO_ATTACH_REUSEPORT_CBPF, SO_ATTACH_REUSEPORT_EBPF,
    SO_PREFER_BUSY_POLL, SO_BUSY_POLL_BUDGET, SO_ZEROCOPY,
};

static const int tcp_options[] = {
    TCP_NODELAY, TCP_CORK, TCP_QUICKACK, TCP_MAXSEG, TCP_CONGESTION, TCP_WINDOW_CLAMP,
    TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_USER_TIMEOUT, TCP_SYNCNT, TCP_LINGER2,
    TCP_DEFER_ACCEPT, TCP_FASTOPEN, TCP_NOTSENT_LOWAT, TCP_THIN_LINEAR_TIMEOUTS, TCP_SAVE_SYN,
    TCP_INQ,
};

static const int ip_options[] = {
    IP_TOS, IP_TTL, IP_FREEBIND, IP_TRANSPARENT, IP_BIND_ADDRESS_NO_PORT, IP_MTU_DISCOVER,
    IP_RECVERR, IP_MULTICAST_ALL, IP_PKTINFO, IP_XFRM_POLICY, IP_IPSEC_POLICY,
};

static const int ipv6_options[] = {
    IPV6_V6ONLY, IPV6_TCLASS, IPV6_UNICAST_HOPS, IPV6_FREEBIND, IPV6_TRANSPARENT,
    IPV6_MTU_DISCOVER, IPV6_RECVERR, IPV6_MULTICAST_HOPS, IPV6_MULTICAST_ALL,
    IPV6_XFRM_POLICY, IPV6_IPSEC_POLICY,
};
/* These do nothing while they are 0. */
static const int switches[] = {
    SO_TIMESTAMP_OLD, SO_TIMESTAMP_NEW, SO_TIMESTAMPNS_OLD, SO_TIMESTAMPNS_NEW,
    SO_TIMESTAMPING_OLD, SO_TIMESTAMPING_NEW, SO_RXQ_OVFL, SO_RCVLOWAT,
};
/* clang-format on */

static const struct {
    int level;
    const int *names;
    size_t count;
} harmless[] = {
    {SOL_SOCKET, socket_options, COUNT_OF(socket_options)},
    {IPPROTO_TCP, tcp_options, COUNT_OF(tcp_options)},
    {IPPROTO_IP, ip_options, COUNT_OF(ip_options)},
    {IPPROTO_IPV6, ipv6_options, COUNT_OF(ipv6_options)},
};

static bool is_among(int name, const int *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (names[i] == name)
            return true;
    return false;
}

bool options_is_always_harmless(int level, int name)
{
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        if (harmless[i].level == level)
            return is_among(name, harmless[i].names, harmless[i].count);
    return false;
}

bool options_reroutes(int level, int name)
{
    if (level == SOL_SOCKET)
        return name == SO_MARK || name == SO_BINDTODEVICE || name == SO_BINDTOIFINDEX;
    return (level == IPPROTO_IP && (name == IP_XFRM_POLICY || name == IP_IPSEC_POLICY)) ||
           (level == IPPROTO_IPV6 && (name == IPV6_XFRM_POLICY || name == IPV6_IPSEC_POLICY));
}

/* Until it has a key, kernel TLS passes every byte through. */
static bool has_layer(int fd, const char *wanted)
{
    char name[16] = "";
    socklen_t length = sizeof name;

    sys_getsockopt(fd, IPPROTO_TCP, TCP_ULP, name, &length);
    return strncmp(name, wanted, sizeof name) == 0;
}

static bool is_switched_on(int fd, int name)
{
    return sys_get_option(fd, SOL_SOCKET, name) != (name == SO_RCVLOWAT ? 1 : 0);
}

enum detail options_find_harm(int fd)
{
    for (size_t i = 0; i < COUNT_OF(switches); i++)
        if (is_switched_on(fd, switches[i]))
            return detail_of_option(SOL_SOCKET, switches[i]);
    if (!has_layer(fd, ""))
        return detail_of_option(IPPROTO_TCP, TCP_ULP);
    return sys_fcntl(fd, F_GETFL, 0) & O_ASYNC ? DETAIL_ASYNC : DETAIL_NONE;
}

bool options_has_effect(int fd, int level, int name)
{
    if (level == IPPROTO_TCP && name == TCP_ULP)
        return !has_layer(fd, "tls");
    if (level == SOL_SOCKET && is_among(name, switches, COUNT_OF(switches)))
        return is_switched_on(fd, name);
    return true;
}

bool options_would_spoil_replay(int fd, int level, int name)
{
    return level == SOL_TLS ? has_layer(fd, "tls") : level == IPPROTO_TCP && name == TCP_REPAIR;
}
