#include "base/endpoint.h"

#include "base/compiler.h"

#include <arpa/inet.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

static void unmap(union endpoint *endpoint)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = endpoint->v6.sin6_port};

    v4.sin_addr.s_addr = endpoint->v6.sin6_addr.s6_addr32[3];
    memset(endpoint, 0, sizeof *endpoint);
    endpoint->v4 = v4;
}

bool endpoint_set(union endpoint *endpoint, const struct sockaddr *address, socklen_t length)
{
    memset(endpoint, 0, sizeof *endpoint);
    if (length >= sizeof endpoint->v4 && address->sa_family == AF_INET) {
        memcpy(endpoint, address, offsetof(struct sockaddr_in, sin_zero));
        return true;
    }
    if (length < sizeof endpoint->v6 || address->sa_family != AF_INET6)
        return false;
    memcpy(endpoint, address, sizeof endpoint->v6);
    endpoint->v6.sin6_flowinfo = 0;
    if (IN6_IS_ADDR_V4MAPPED(&endpoint->v6.sin6_addr))
        unmap(endpoint);
    return true;
}

socklen_t endpoint_length(const union endpoint *endpoint)
{
    return endpoint->any.sa_family == AF_INET6 ? sizeof endpoint->v6 : sizeof endpoint->v4;
}

uint16_t endpoint_port(const union endpoint *endpoint)
{
    return ntohs(endpoint->any.sa_family == AF_INET6 ? endpoint->v6.sin6_port
                                                     : endpoint->v4.sin_port);
}

bool endpoint_is_loopback(const union endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&endpoint->v6.sin6_addr);
    return ntohl(endpoint->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool endpoint_same_address(const union endpoint *a, const union endpoint *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return false;
    if (a->any.sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
    return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
}

bool endpoint_equal(const union endpoint *a, const union endpoint *b)
{
    return endpoint_same_address(a, b) && endpoint_port(a) == endpoint_port(b);
}

const char *endpoint_format(const union endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE])
{
    const bool v6 = endpoint->any.sa_family == AF_INET6;
    char address[INET6_ADDRSTRLEN];

    if (v6)
        inet_ntop(AF_INET6, &endpoint->v6.sin6_addr, address, sizeof address);
    else
        inet_ntop(AF_INET, &endpoint->v4.sin_addr, address, sizeof address);
    snprintf(text, ENDPOINT_TEXT_SIZE, v6 ? "[%s]:%u" : "%s:%u", address, endpoint_port(endpoint));
    return text;
}
