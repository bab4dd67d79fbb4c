#include "cli/doctor/doctor_rdma.h"

#include "bcopy/bank.h"
#include "cli/doctor/doctor_path.h"
#include "cli/doctor/finding.h"
#include "cli/words.h"
#include "rdma/budget.h"
#include "rdma/nodes.h"
#include "rdma/survey.h"
#include "sdp/wire.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <string.h>
#include <sys/resource.h>

#define MAX_PORTS 256
#define FEW_PEERS 64

/* What a peer pins. The queues are mlx5's, and the larger buffers those for bulk on a LAN. */
#define CARD_QUEUES ((size_t)24 << 10)
#define IDLE_PEER (BUFFER_LEAST * 2 * BANK_BUFFERS + MAILBOX_PAGE)
#define BULK_PEER (IDLE_PEER + (((size_t)16 << 10) + BUFFER_EXTRA) * 2 * BANK_BUFFERS)

#define NODES_REMEDY "let this user read and write /dev/infiniband/*"
#define MEMLOCK_REMEDY                                                                          \
    "raise it: ulimit -l, memlock in /etc/security/limits.conf, or LimitMEMLOCK= in a systemd " \
    "unit"

/* A host without RDMA is at fault only if a rule forces it. */
static enum finding weight_of_absence(const struct configuration *configuration)
{
    for (size_t i = 0; i < configuration->rule_count; i++)
        if (configuration->rules[i].roles && !configuration->rules[i].lacks_use &&
            configuration->rules[i].use == USE_RDMA)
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

static void examine_port(const struct survey_port *port, enum finding if_down)
{
    static const char *const fabrics[] = {[SURVEY_UNKNOWN] = "unknown",
                                          [SURVEY_INFINIBAND] = "InfiniBand",
                                          [SURVEY_ROCE] = "RoCE",
                                          [SURVEY_IWARP] = "iWARP"};

    if (port->error) {
        finding_print(FINDING_FAULT, NODES_REMEDY, "%s cannot be used: %s", port->device,
                      strerror(port->error));
        return;
    }
    finding_print(port->active ? FINDING_OK : if_down,
                  port->active ? NULL
                               : "check its cable and network interface, and on InfiniBand that a "
                                 "subnet manager runs",
                  "%s port %u (%s) is %s", port->device, port->port, fabrics[port->fabric],
                  port->state);
    if (port->lacks_guid && port->port == 1)
        finding_print(FINDING_NOTE,
                      "for a virtual function, run `ip link set PF vf N node_guid GUID` on the "
                      "host, or `... mac MAC` on RoCE, and bind its driver anew",
                      "%s has the node GUID 0, so librdmacm gives it no address", port->device);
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
    for (size_t i = 0; i < count; i++)
        examine_port(&ports[i], active ? FINDING_NOTE : FINDING_FAULT);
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

static bool examine_address(const struct configuration *configuration,
                            const union endpoint *address, const char *interface)
{
    const uint64_t tos = configuration->settings.rdma_tos;
    struct survey_path path;
    char host[NI_MAXHOST] = "";

    getnameinfo(&address->any, endpoint_length(address), host, sizeof host, NULL, 0,
                NI_NUMERICHOST);
    if (!survey_address(address, tos == TOS_NONE ? -1 : (int)tos, &path)) {
        finding_print(FINDING_NOTE, "have programs connect to an address that has",
                      "%s on %s has no RDMA", host, interface);
        return false;
    }
    finding_print(FINDING_OK, NULL, "%s on %s has RDMA, through %s port %u", host, interface,
                  path.device, path.port);
    doctor_path(configuration, &path, interface);
    return true;
}

static bool examine_addresses(const struct configuration *configuration, union endpoint *served)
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
        if (is_candidate(entry, &address) &&
            examine_address(configuration, &address, entry->ifa_name) && !found) {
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

static void examine_memlock(bool matters)
{
    struct rlimit limit;
    char amount[AMOUNT_SIZE];

    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        finding_print(FINDING_OK, NULL, "locked memory is unlimited");
        return;
    }

    const size_t peers = budget_left() / (IDLE_PEER + CARD_QUEUES);
    const bool enough = peers >= FEW_PEERS || !matters;

    finding_print(enough  ? FINDING_OK
                  : peers ? FINDING_NOTE
                          : FINDING_FAULT,
                  enough ? NULL : MEMLOCK_REMEDY,
                  "locked memory is limited to %s, enough for %zu RDMA peer%s in a process, "
                  "or %zu with bulk traffic",
                  words_amount(limit.rlim_cur, amount), peers, peers == 1 ? "" : "s",
                  budget_share() / BULK_PEER);
}

bool doctor_rdma(const struct configuration *configuration, union endpoint *served)
{
    const enum finding absence = weight_of_absence(configuration);
    const bool active = examine_libraries(absence) && examine_ports(absence) > 0;
    const bool found = active && examine_cm() && examine_addresses(configuration, served);

    examine_memlock(active);
    return found;
}
