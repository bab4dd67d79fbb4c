/* Which descriptors name which sockets. Any other descriptor is none of Shunt's business. */
#pragma once

#include "base/fd_map.h"
#include "socket/core/socket.h"

extern struct fd_map table;

/* Held while the table changes, and while a socket is made. */
extern struct lock table_lock;

static inline bool table_has(int fd)
{
    return fd_map_get(&table, fd) != NULL;
}

/* Whether it is connected and has a stream, or may get one. */
static inline bool table_may_shift(int fd)
{
    const struct socket *sock = fd_map_get(&table, fd);

    return sock && !socket_is_settled(sock);
}

/* No descriptor from here on has ever been tracked. */
static inline int table_end(void)
{
    return fd_map_end(&table);
}

/* The lowest tracked descriptor from `fd` up, or -1. */
int table_next(int fd);

/* For a socket that another process has been given, and may give back. Under the table's lock. */
void table_index(struct socket *sock, uint64_t inode);
void table_unindex(struct socket *sock);
struct socket *table_find_inode(uint64_t inode);
