/*
 * A link's Unix socket, which wakes a sleeping peer and tells when that peer has gone. None of
 * these calls blocks or is a cancellation point.
 */
#pragma once

enum shm_doorbell {
    SHM_DOORBELL_SILENT,
    SHM_DOORBELL_RUNG,
    SHM_DOORBELL_HUNG_UP,
};

void shm_doorbell_ring(int fd);
enum shm_doorbell shm_doorbell_drain(int fd);

/* Works even while another process holds a copy of `fd`. */
void shm_doorbell_hang_up(int fd);
