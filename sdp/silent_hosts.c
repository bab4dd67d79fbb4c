#include "sdp/rendezvous.h"

#include <string.h>

#define HOSTS 64
#define MEMORY (30 * SECOND)

static struct {
    union endpoint host;
    uint64_t until;
} hosts[HOSTS];

static size_t oldest;

void silent_hosts_add(const union endpoint *host, uint64_t now)
{
    if (silent_hosts_include(host, now))
        return;
    hosts[oldest].host = *host;
    hosts[oldest].until = now + MEMORY;
    oldest = (oldest + 1) % HOSTS;
}

bool silent_hosts_include(const union endpoint *host, uint64_t now)
{
    for (size_t i = 0; i < HOSTS; i++) {
        if (now < hosts[i].until && endpoint_same_address(&hosts[i].host, host))
            return true;
    }
    return false;
}

void silent_hosts_forget(void)
{
    memset(hosts, 0, sizeof hosts);
}
