/* The kernel's list of TCP sockets, for the local addresses that a process has not looked up. */
#pragma once

#include "base/endpoint.h"

#include <sys/types.h>

/* Of one network namespace at a time. All zeroes is empty. */
struct socket_table {
    struct listed_socket *items;
    size_t count;
    ino_t network;
};

/*
 * Finds the address of descriptor `fd` of the process whose /proc/PID is open as `process`. False
 * unless that is a socket that is still connected to `peer`'s port.
 */
bool socket_table_find(struct socket_table *table, int process, int fd, const union endpoint *peer,
                       union endpoint *local);

void socket_table_free(struct socket_table *table);
