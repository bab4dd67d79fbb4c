/* The recv() family, with the kernel's answers: see io.h. */
#pragma once

#include "event/spin.h"
#include "socket/call/entry.h"
#include "socket/call/io.h"
#include "socket/shifted/input.h"

#define RECEIVE_PLAIN_FLAGS (MSG_DONTWAIT | MSG_NOSIGNAL)

/* Goes on after a first try that has found nothing, and ends the entry. */
bool io_receive_rest(struct entry entry, struct io *io);

/* See spin_let_writes_gather(). */
static HOT_INLINE bool receive_keeps_up(const struct spell *spell)
{
    return UNLIKELY(spin_only_reads()) && spell->reads_channel &&
           spell->channel->arrived == spell->channel->consumed;
}

/* Most reads find their bytes at the first try, and need none of what a wait does. */
static HOT_INLINE bool io_receive(int fd, struct io *io)
{
    const bool is_plain = !(io->flags & ~RECEIVE_PLAIN_FLAGS) && !io->faults && !io->wants_queue;
    struct socket *sock = fd_map_get(&table, fd);

    if (!sock) {
        io->sock = NULL;
        return false;
    }

    const struct entry entry = entry_begin(fd, sock);

    spin_count_read();
    if (LIKELY(entry.sock && sock->spell && is_plain && sock->spell->reads_channel &&
               !receive_keeps_up(sock->spell))) {
        const size_t count = input_poll_channel(sock->spell, &io->bytes);

        if (LIKELY(count > 0)) {
            entry_end(entry);
            io->result = (ssize_t)count;
            return true;
        }
    }
    return io_receive_rest(entry, io);
}

ssize_t io_received(struct io *io, ssize_t result);
