/*
 * Reads and writes on a tracked descriptor. The library serves a call itself, or lets the entry
 * point pass it to the kernel:
 *
 *     if (io_receive(fd, &io))
 *         return io.result;
 *     return io_received(&io, REAL(read)(fd, buffer, length));
 */
#pragma once

#include "base/cursor.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/types.h>

/* Linux moves no more than this in one call. */
#define MOST_BYTES ((size_t)0x7ffff000)

/* A send with one of these may need the kernel. */
#define SEND_FLAGS_OF_NOTE (MSG_OOB | MSG_FASTOPEN | MSG_ZEROCOPY)

struct io {
    struct cursor bytes;
    int flags;                /* MSG_ flags */
    bool faults;              /* after `bytes` comes a buffer that is not there */
    bool wants_queue;         /* for recvmsg(): a served call that succeeds then sets `queue` */
    struct file_source *file; /* for sendfile(): where `bytes` is refilled from */

    /* The rest is set by the call. */
    ssize_t result; /* of a served call; errno goes with it */
    int queue;      /* TCP_INQ's count, or -1 if that is off */

    struct socket *sock; /* of a call that is left to the kernel */
    uint64_t generation;
    bool is_counted;
};

/* For recvmmsg(): false if the library must serve each read. Else io_received() follows. */
bool io_leave_batch(int fd, struct io *io);

/* Keeps the error of a later part of a call for the next call, as the kernel does. */
void io_keep_error(int fd, int error);

/* After a splice() between descriptors that have escaped. */
void io_count_spliced(int from, int to, size_t bytes);
