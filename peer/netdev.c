#include "peer/netdev.h"

#include "base/clock.h"
#include "base/sys.h"

#include <dirent.h>
#include <errno.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SYSFS "/sys/class/net"
#define PATH_SIZE 64
#define LOWER "lower_"

/* A bridge can have hundreds of ports, too many to visit at every handshake. */
#define MEMORY SECOND

/* Tunnels that look like Ethernet. RoCE gives a device on top of a card that card's GIDs. */
static const char *const tunnel_types[] = {
    "DEVTYPE=macsec\n",
    "DEVTYPE=vxlan\n",
    "DEVTYPE=geneve\n",
    "DEVTYPE=l2tpeth\n",
};

static struct {
    uint32_t index;
    uint64_t until;
    struct netdev device;
} last;

static const char *path_of(const char *folder, const char *name, const char *file,
                           char path[PATH_SIZE])
{
    snprintf(path, PATH_SIZE, "%s/%s/%s", folder, name, file);
    return path;
}

static int read_text(const char *folder, const char *name, const char *file, char *text,
                     size_t size)
{
    char path[PATH_SIZE];

    return sys_read_text(path_of(folder, name, file, path), text, size) < 0 ? errno : 0;
}

/* Leaves `number` alone on failure. */
static int read_number(const char *folder, const char *name, const char *file, uint32_t *number)
{
    char text[16];
    const int error = read_text(folder, name, file, text, sizeof text);

    if (error == 0)
        *number = (uint32_t)strtoul(text, NULL, 10);
    return error;
}

int netdev_mtu(int socket, uint32_t index, int family, uint32_t *mtu)
{
    struct ifreq request = {.ifr_ifindex = (int)index};

    if (sys_ioctl(socket, SIOCGIFNAME, &request) != 0 ||
        sys_ioctl(socket, SIOCGIFMTU, &request) != 0)
        return errno;
    *mtu = (uint32_t)request.ifr_mtu;
    /* IPv6 may have a smaller one. If that is hidden, the larger errs towards TCP. */
    if (family == AF_INET6)
        read_number("/proc/sys/net/ipv6/conf", request.ifr_name, "mtu", mtu);
    return 0;
}

/* NOLINTBEGIN(misc-no-recursion): the kernel stacks devices at most eight deep, and in no loop */
static int visit(const char *name, bool is_top, struct netdev *device);

/* A bridge's taps are other hosts, and not its way out. */
static int take_entry(const char *entry, bool is_top, struct netdev *device)
{
    device->has_hardware |= strcmp(entry, "device") == 0;
    device->tunnels |= is_top && strcmp(entry, "tun_flags") == 0;
    if (strncmp(entry, LOWER, strlen(LOWER)) != 0)
        return 0;

    const int error = visit(entry + strlen(LOWER), false, device);

    return error == ENOENT || error == ENODEV ? 0 : error; /* the port has just gone */
}

static int take_entries(int folder, bool is_top, struct netdev *device)
{
    _Alignas(struct dirent64) char entries[1024];
    ssize_t size;

    while ((size = sys_getdents64(folder, entries, sizeof entries)) > 0) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *const entry = (const struct dirent64 *)(entries + at);
            const int error = take_entry(entry->d_name, is_top, device);

            if (error != 0)
                return error;
            at += entry->d_reclen;
        }
    }
    return size < 0 ? errno : 0;
}

static int visit(const char *name, bool is_top, struct netdev *device)
{
    char uevent[128];
    char path[PATH_SIZE];
    int error = read_text(SYSFS, name, "uevent", uevent, sizeof uevent);

    if (error != 0)
        return error;
    for (size_t i = 0; i < COUNT_OF(tunnel_types); i++)
        device->tunnels |= strstr(uevent, tunnel_types[i]) != NULL;

    const int folder = sys_open(path_of(SYSFS, name, "", path), O_RDONLY, 0);

    if (folder < 0)
        return errno;
    error = take_entries(folder, is_top, device);
    sys_close(folder);
    return error;
}
/* NOLINTEND(misc-no-recursion) */

static int describe(int socket, uint32_t index, struct netdev *device)
{
    struct ifreq request = {.ifr_ifindex = (int)index};
    uint32_t listed_index = 0;
    uint32_t type = 0;

    if (sys_ioctl(socket, SIOCGIFNAME, &request) != 0)
        return errno;

    int error = read_number(SYSFS, request.ifr_name, "ifindex", &listed_index);

    if (error == 0)
        error = read_number(SYSFS, request.ifr_name, "type", &type);
    if (error != 0)
        return error;
    /* sysfs shows the namespace of whoever mounted it. */
    if (listed_index != index)
        return ENOENT;
    *device = (struct netdev){.tunnels = type != ARPHRD_ETHER && type != ARPHRD_INFINIBAND};
    return visit(request.ifr_name, true, device);
}

int netdev_describe(int socket, uint32_t index, struct netdev *device)
{
    const uint64_t now = clock_now();

    if (index != last.index || now >= last.until) {
        const int error = describe(socket, index, &last.device);

        last.index = index;
        last.until = error == 0 ? now + MEMORY : 0;
        if (error != 0)
            return error;
    }
    *device = last.device;
    return 0;
}

void netdev_forget(void)
{
    last.until = 0;
}
