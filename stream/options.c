#include "stream/options.h"

#include "base/compiler.h"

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
};

static const int tcp_options[] = {
    TCP_NODELAY, TCP_CORK, TCP_QUICKACK, TCP_MAXSEG, TCP_CONGESTION, TCP_WINDOW_CLAMP,
    TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_USER_TIMEOUT, TCP_SYNCNT, TCP_LINGER2,
    TCP_DEFER_ACCEPT, TCP_FASTOPEN, TCP_NOTSENT_LOWAT, TCP_THIN_LINEAR_TIMEOUTS, TCP_SAVE_SYN,
};

static const int ip_options[] = {
    IP_TOS, IP_TTL, IP_FREEBIND, IP_TRANSPARENT, IP_BIND_ADDRESS_NO_PORT, IP_MTU_DISCOVER,
    IP_RECVERR, IP_MULTICAST_ALL,
};

static const int ipv6_options[] = {
    IPV6_V6ONLY, IPV6_TCLASS, IPV6_UNICAST_HOPS, IPV6_FREEBIND, IPV6_TRANSPARENT,
    IPV6_MTU_DISCOVER, IPV6_RECVERR, IPV6_MULTICAST_HOPS, IPV6_MULTICAST_ALL,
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

OFTEN bool option_is_harmless(int level, int name, const void *value, socklen_t length)
{
    if (level == SOL_SOCKET && name == SO_RCVLOWAT && value && length >= sizeof(int)) {
        int bytes;

        memcpy(&bytes, value, sizeof bytes);
        return bytes == 0 || bytes == 1;
    }
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        for (size_t j = 0; harmless[i].level == level && j < harmless[i].count; j++)
            if (harmless[i].names[j] == name)
                return true;
    return false;
}
