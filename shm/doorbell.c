#include "shm/doorbell.h"

#include "base/own_fd.h"
#include "base/sys.h"
#include "link/service.h"

#include <errno.h>

/* A peer that rings without pause must not hold the caller here. */
#define DRAIN_READS_MAX 16

/* A failure needs no remedy: the socket is full, so it has rung, or nobody is left to wake. */
void shm_doorbell_ring(int fd)
{
    sys_send(fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

enum shm_doorbell shm_doorbell_drain(int fd)
{
    char rings[256];
    struct iovec piece = {rings, sizeof rings};

    for (int reads = 0; reads < DRAIN_READS_MAX; reads++) {
        struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
        const ssize_t got = sys_recvmsg(fd, &message, MSG_DONTWAIT | MSG_PEEK);

        if (got < 0 && errno == EAGAIN)
            return reads > 0 ? SHM_DOORBELL_RUNG : SHM_DOORBELL_SILENT;
        if (got <= 0)
            return SHM_DOORBELL_HUNG_UP;
        if (message.msg_flags & MSG_CTRUNC)
            return SHM_DOORBELL_MISUSED;
        sys_recv(fd, rings, (size_t)got, MSG_DONTWAIT);
    }
    return SHM_DOORBELL_RUNG;
}

void shm_doorbell_hang_up(int fd)
{
    sys_shutdown(fd, SHUT_WR);
}

/* A read drops urgent data that is not inline, with any file that came with it. */
void shm_doorbell_prepare(int fd)
{
    const int on = 1;

    sys_setsockopt(fd, SOL_SOCKET, SO_OOBINLINE, &on, sizeof on);
}

static void close_now(void *fd)
{
    own_fd_close((int)(intptr_t)fd);
}

void shm_close_apart(int fd)
{
    if (fd >= 0 && !service_offload(close_now, (void *)(intptr_t)fd))
        own_fd_close(fd);
}

void shm_doorbell_close(int fd)
{
    int unread = 0;

    if (fd < 0)
        return;
    sys_shutdown(fd, SHUT_RDWR);
    shm_doorbell_drain(fd);
    if (sys_ioctl(fd, FIONREAD, &unread) == 0 && unread == 0)
        own_fd_close(fd);
    else
        shm_close_apart(fd);
}
