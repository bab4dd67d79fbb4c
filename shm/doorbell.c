#include "shm/doorbell.h"

#include "base/real.h"

#include <errno.h>
#include <sys/syscall.h>

/* A peer that rings without pause must not hold the caller here. */
#define DRAIN_READS_MAX 16

/* A failure needs no remedy: the socket is full, so it has rung, or nobody is left to wake. */
void shm_doorbell_ring(int fd)
{
    REAL(syscall)(SYS_sendto, fd, "", (size_t)1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

enum shm_doorbell shm_doorbell_drain(int fd)
{
    char rings[256];

    for (int reads = 0; reads < DRAIN_READS_MAX; reads++) {
        const long got =
            REAL(syscall)(SYS_recvfrom, fd, rings, sizeof rings, MSG_DONTWAIT, NULL, NULL);

        if (got < 0 && errno == EAGAIN)
            return reads > 0 ? SHM_DOORBELL_RUNG : SHM_DOORBELL_SILENT;
        if (got <= 0)
            return SHM_DOORBELL_HUNG_UP;
    }
    return SHM_DOORBELL_RUNG;
}

void shm_doorbell_hang_up(int fd)
{
    REAL(shutdown)(fd, SHUT_WR);
}
