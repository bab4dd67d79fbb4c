/* From a descriptor to its socket, locked, or to NULL. */
#pragma once

#include "socket/core/table.h"
#include "socket/life/borrower.h"
#include "socket/life/claim.h"

/* Locks what the table has just given for `fd`. False, and not locked, if that is out of date. */
static HOT_INLINE bool lookup_confirm(int fd, struct socket *sock)
{
    if (UNLIKELY(borrower_is_vfork_child))
        return false;
    socket_lock(sock);
    if (LIKELY(atomic_load_explicit(&table.slots[fd], memory_order_relaxed) == sock))
        return true;
    socket_unlock(sock);
    return false;
}

static inline struct socket *lookup_find(int fd)
{
    if (UNLIKELY(borrower_is_vfork_child)) {
        borrower_pass_on(fd);
        return NULL;
    }

    struct socket *sock;

    do
        sock = fd_map_get(&table, fd);
    while (sock && !lookup_confirm(fd, sock));
    return sock;
}

/* For a caller about to use the socket: no relative keeps a stream on it. */
static inline struct socket *lookup_use(int fd, enum detail detail)
{
    for (;;) {
        struct socket *sock = lookup_find(fd);

        if (!sock || LIKELY(!share_is_foreign(sock)))
            return sock;
        claim_step(sock, detail);
        socket_unlock(sock);
    }
}
