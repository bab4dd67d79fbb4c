#include "cli/doctor_rdma.h"

#include "cli/finding.h"
#include "cli/words.h"
#include "rdma/nodes.h"
#include "rdma/survey.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <string.h>
#include <sys/resource.h>

#define MAX_PORTS 256
#define FEW_LINKS 64
#define NODES_REMEDY "let this user read and write /dev/infiniband/*"
#define MEMLOCK_REMEDY                                                                          \
    "raise it: ulimit -l, memlock in /etc/security/limits.conf, or LimitMEMLOCK= in a systemd " \
    "unit"

/* A host without RDMA is at fault only if a rule forces it. */
static enum finding weight_of_absence(const struct configuration *configuration)
{
    for (size_t i = 0; i < configuration->rule_count; i++)
        if (configuration->rules[i].roles && configuration->rules[i].use == USE_RDMA)
            return FINDING_FAULT;
    return FINDING_NOTE;
}

static bool examine_libraries(enum finding absence)
{
    const char *fault = "";
    const enum reason reason = survey_libraries(&fault);

    if (reason == REASON_NONE)
        finding_print(FINDING_OK, NULL, "librdmacm and libibverbs load");
    else if (reason == REASON_MEMLOCK)
        finding_print(absence, MEMLOCK_REMEDY, "%s: %s", reason_text(reason), fault);
    else
        finding_print(absence, "install rdma-core (Debian: librdmacm1 and ibverbs-providers)",
                      "%s: %s", reason_text(reason), fault);
    return reason == REASON_NONE;
}

/* Returns how many are active. */
static size_t examine_ports(enum finding absence)
{
    static struct survey_port ports[MAX_PORTS];
    const size_t count = survey_ports(ports, MAX_PORTS);
    size_t active = 0;

    for (size_t i = 0; i < count; i++)
        active += ports[i].active;
    if (count == 0)
        finding_print(absence,
                      "load the card's driver and rdma_ucm, and install ibverbs-providers; without "
                      "a card, `rdma link add rxe0 type rxe netdev NAME` makes a slow one",
                      "there is no RDMA device, so connections to other hosts %s",
                      absence == FINDING_FAULT ? "that a rule forces are reset" : "stay on TCP");
    for (const struct survey_port *port = ports; port < ports + count; port++) {
        if (port->error)
            finding_print(FINDING_FAULT, NODES_REMEDY, "%s cannot be used: %s", port->device,
                          strerror(port->error));
        else
            finding_print(port->active ? FINDING_OK
                          : active     ? FINDING_NOTE
                                       : FINDING_FAULT,
                          port->active ? NULL
                                       : "check its cable and network interface, and on InfiniBand "
                                         "that a subnet manager runs",
                          "%s port %u (%s) is %s", port->device, port->port, port->transport,
                          port->state);
    }
    return active;
}

static bool examine_cm(void)
{
    const int error = nodes_survey().cm_error;

    if (error != 0)
        finding_print(FINDING_FAULT, NODES_REMEDY, "/dev/infiniband/rdma_cm cannot be used: %s",
                      strerror(error));
    return error == 0;
}

static bool is_candidate(const struct ifaddrs *entry, union endpoint *address)
{
    if (!entry->ifa_addr || !(entry->ifa_flags & IFF_UP))
        return false;

    const bool v6 = entry->ifa_addr->sa_family == AF_INET6;

    return endpoint_set(address, entry->ifa_addr, v6 ? sizeof address->v6 : sizeof address->v4) &&
           !endpoint_is_loopback(address) && !(v6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr));
}

static bool examine_address(const union endpoint *address, const char *interface)
{
    char device[RECORD_DEVICE_SIZE];
    char host[NI_MAXHOST] = "";
    const bool served = survey_address(address, device);

    getnameinfo(&address->any, endpoint_length(address), host, sizeof host, NULL, 0,
                NI_NUMERICHOST);
    if (served)
        finding_print(FINDING_OK, NULL, "%s on %s has RDMA, through %s", host, interface, device);
    else
        finding_print(FINDING_NOTE, "have programs connect to an address that has",
                      "%s on %s has no RDMA", host, interface);
    return served;
}

static bool examine_addresses(union endpoint *served)
{
    struct ifaddrs *entries;
    union endpoint address;
    bool found = false;

    if (getifaddrs(&entries) != 0) {
        finding_print(FINDING_FAULT, "allow AF_NETLINK sockets", "cannot list the addresses: %s",
                      strerror(errno));
        return false;
    }
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        if (is_candidate(entry, &address) && examine_address(&address, entry->ifa_name) && !found) {
            *served = address;
            found = true;
        }
    freeifaddrs(entries);
    if (!found)
        finding_print(FINDING_FAULT,
                      "give the device's interface an IP address, and load the rdma_ucm module",
                      "no address has RDMA");
    return found;
}

static void examine_memlock(uint64_t window, bool matters)
{
    struct rlimit limit;
    char amount[AMOUNT_SIZE];

    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        finding_print(FINDING_OK, NULL, "locked memory is unlimited");
        return;
    }

    const size_t links = limit.rlim_cur / survey_locked_per_link(window);
    const bool enough = links >= FEW_LINKS || !matters;

    finding_print(enough  ? FINDING_OK
                  : links ? FINDING_NOTE
                          : FINDING_FAULT,
                  enough ? NULL : MEMLOCK_REMEDY,
                  "locked memory is limited to %s, enough for %zu RDMA link%s in a process",
                  words_amount(limit.rlim_cur, amount), links, links == 1 ? "" : "s");
}

bool doctor_rdma(const struct configuration *configuration, union endpoint *served)
{
    const enum finding absence = weight_of_absence(configuration);
    const bool active = examine_libraries(absence) && examine_ports(absence) > 0;
    const bool found = active && examine_cm() && examine_addresses(served);

    examine_memlock(configuration->settings.window, active);
    return found;
}
