/* An IP address and port. A v4-mapped IPv6 address is always held as IPv4. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

#define ENDPOINT_TEXT_SIZE (INET6_ADDRSTRLEN + sizeof "[]:65535")

/* False, with `endpoint` zeroed, if `address` is not a whole IPv4 or IPv6 address. */
bool endpoint_set(union endpoint *endpoint, const struct sockaddr *address, socklen_t length);
socklen_t endpoint_length(const union endpoint *endpoint);
uint16_t endpoint_port(const union endpoint *endpoint);
bool endpoint_is_loopback(const union endpoint *endpoint);
bool endpoint_same_address(const union endpoint *a, const union endpoint *b);
bool endpoint_equal(const union endpoint *a, const union endpoint *b);

/* Writes "192.0.2.1:80" or "[2001:db8::1]:80", and returns `text`. */
const char *endpoint_format(const union endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE]);
