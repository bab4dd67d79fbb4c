#include "socket/core/table.h"

#define BUCKETS 512

struct fd_map table;
struct lock table_lock;

static struct list by_inode[BUCKETS];

int table_next(int fd)
{
    for (const int end = table_end(); fd < end; fd++)
        if (table_has(fd))
            return fd;
    return -1;
}

void table_index(struct socket *sock, uint64_t inode)
{
    if (sock->by_inode.listed)
        return;
    sock->inode = inode;
    list_append(&by_inode[inode % BUCKETS], &sock->by_inode);
}

void table_unindex(struct socket *sock)
{
    list_remove(&by_inode[sock->inode % BUCKETS], &sock->by_inode);
}

struct socket *table_find_inode(uint64_t inode)
{
    LIST_EACH (node, &by_inode[inode % BUCKETS]) {
        struct socket *sock = CONTAINER_OF(node, struct socket, by_inode);

        if (sock->inode == inode)
            return sock;
    }
    return NULL;
}
