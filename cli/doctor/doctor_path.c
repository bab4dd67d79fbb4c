#include "cli/doctor/doctor_path.h"

#include "cli/command.h"
#include "cli/doctor/finding.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static bool rules_give_classes(const struct configuration *configuration)
{
    for (size_t i = 0; i < configuration->rule_count; i++)
        if (configuration->rules[i].roles && configuration->rules[i].has_tos)
            return true;
    return false;
}

static char *describe_class(const struct configuration *configuration, unsigned tos)
{
    const bool chosen = configuration->settings.rdma_tos != TOS_NONE;

    return format_text("class %u (DSCP %u, %s%s)", tos, tos >> 2,
                       chosen ? "from rdma_tos" : "the system's",
                       rules_give_classes(configuration) ? ", unless a rule gives one" : "");
}

/* 0 if it is unknown. */
static int interface_mtu(const char *interface)
{
    struct ifreq request = {0};
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);

    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", interface);

    const int mtu = ioctl(fd, SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : 0;

    close(fd);
    return mtu;
}

static const char *advice_for_roce(const struct configuration *configuration,
                                   const struct survey_path *path)
{
    if (strstr(path->gid_type, "v1"))
        return "RoCE v1 crosses no router and has no DSCP; if the card has v2, make that its "
               "default_roce_mode";
    if (path->tos == 0 && configuration->settings.rdma_tos == TOS_NONE &&
        !rules_give_classes(configuration))
        return "if the fabric keeps another class lossless for RoCE, set rdma_tos to that";
    return NULL;
}

void doctor_path(const struct configuration *configuration, const struct survey_path *path,
                 const char *interface)
{
    char *const class = describe_class(configuration, path->tos);

    if (path->error) {
        finding_print(
            FINDING_NOTE, "check the port, and on InfiniBand that a subnet manager answers",
            "  its class, MTU and GID type are unknown, since a call to itself failed: %s",
            strerror(path->error));
    } else if (path->fabric == SURVEY_IWARP) {
        finding_print(FINDING_OK, NULL, "  %s, MTU %d, no GID on iWARP%s", class,
                      interface_mtu(interface), path->tos ? "; Soft-iWARP ignores the class" : "");
    } else if (path->fabric == SURVEY_INFINIBAND) {
        finding_print(FINDING_OK, NULL, "  %s, MTU %u, GID type IB, service level %u", class,
                      path->mtu, path->service_level);
    } else {
        const char *const advice = advice_for_roce(configuration, path);

        finding_print(advice ? FINDING_NOTE : FINDING_OK, advice, "  %s, MTU %u, GID type %s",
                      class, path->mtu, path->gid_type[0] ? path->gid_type : "unknown");
    }
    free(class);
}
