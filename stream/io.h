/*
 * Reads and writes on a tracked descriptor. The library serves a call itself, or lets the entry
 * point pass it to the kernel:
 *
 *     if (stream_receive(fd, &io))
 *         return io.result;
 *     return stream_received(&io, REAL(read)(fd, buffer, length));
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
    struct file_source *file; /* for sendfile(): where `bytes` is refilled from */

    ssize_t result;   /* of a served call; errno goes with it */
    bool wants_queue; /* for recvmsg(): a served call that succeeds then sets `queue` */
    int queue;        /* TCP_INQ's count, or -1 if that is off */

    struct conn *conn; /* of a call that is left to the kernel */
    uint64_t generation;
    bool is_counted;
};

bool stream_receive(int fd, struct io *io);
ssize_t stream_received(struct io *io, ssize_t result);

/* For recvmmsg(): false if the library must serve each read. Else stream_received() follows. */
bool stream_leave_batch(int fd, struct io *io);

/* Keeps the error of a later part of a call for the next call, as the kernel does. */
void stream_keep_error(int fd, int error);

/* After a splice() between descriptors that have escaped. */
void stream_count_spliced(int from, int to, size_t bytes);

bool stream_send(int fd, struct io *io);
ssize_t stream_sent(struct io *io, ssize_t result);
