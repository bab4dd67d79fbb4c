/* The send() family and sendfile(), with the kernel's answers: see io.h. */
#pragma once

#include "event/spin.h"
#include "socket/call/entry.h"
#include "socket/call/io.h"
#include "socket/shifted/output.h"

/* Goes on after a first try that has written `sent` bytes, and ends the entry. */
bool io_send_rest(struct entry entry, struct io *io, size_t sent);

/* Most writes fit at the first try, and need none of what a wait does. */
static HOT_INLINE bool io_send(int fd, struct io *io)
{
    const size_t length = io->bytes.left;
    const bool faults = io->faults;
    struct socket *sock = fd_map_get(&table, fd);
    size_t sent = 0;

    if (!sock) {
        io->sock = NULL;
        return false;
    }
    spin_count_write();

    const struct entry entry = entry_begin(fd, sock);

    if (LIKELY(entry.sock && !faults && output_is_prepared(sock, length))) {
        sent = output_give_channel(sock, &io->bytes);
        if (LIKELY(sent == length)) {
            entry_end(entry);
            io->result = (ssize_t)sent;
            return true;
        }
    }
    return io_send_rest(entry, io, sent);
}

ssize_t io_sent(struct io *io, ssize_t result);
