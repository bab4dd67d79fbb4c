/*
 * A link's Unix socket, which wakes a sleeping peer and tells when that peer has gone. None of
 * these calls blocks, and the first three are no cancellation points.
 *
 * Whoever drops the last reference to a file runs its close, which its maker can make endless, as
 * with SO_LINGER. So no thread that matters reads past, or closes, a file that came on a socket.
 */
#pragma once

enum shm_doorbell {
    SHM_DOORBELL_SILENT,
    SHM_DOORBELL_RUNG,
    SHM_DOORBELL_HUNG_UP,
    SHM_DOORBELL_MISUSED, /* a file has come on it */
};

void shm_doorbell_ring(int fd);
enum shm_doorbell shm_doorbell_drain(int fd);

/* Works even while another process holds a copy of `fd`. */
void shm_doorbell_hang_up(int fd);

/* Before the first read from a connected socket. */
void shm_doorbell_prepare(int fd);

/* On the service thread, for one of the library's descriptors or -1, as is the next. */
void shm_doorbell_close(int fd);

/* Closes any file on a thread of its own. */
void shm_close_apart(int fd);
