/*
 * What a network device is. RTM_GETLINK would say, but it waits for a lock that a driver can hold
 * for seconds; sysfs and these ioctls do not. All of it is the service thread's.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct netdev {
    bool tunnels;      /* it, or a device beneath it, wraps or encrypts what it sends */
    bool has_hardware; /* it, or a device beneath it, is a card */
};

/* Both give 0 or an errno. `socket` is any socket of the device's namespace. */
int netdev_mtu(int socket, uint32_t index, int family, uint32_t *mtu);
int netdev_describe(int socket, uint32_t index, struct netdev *device);

/* Before the process may enter another namespace. */
void netdev_forget(void);
