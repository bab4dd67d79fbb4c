#include "socket/life/borrower.h"

#include "base/os/rights.h"
#include "base/sys.h"
#include "socket/core/kernel.h"
#include "socket/core/share.h"
#include "socket/core/table.h"

__thread bool borrower_is_vfork_child;
__thread int borrower_to_attendant = -1;

/* The child may have given the number to something else. */
static bool still_names(int fd, const struct socket *sock)
{
    union endpoint local;
    union endpoint peer;

    return kernel_own_address(fd, &local) && kernel_peer_address(fd, &peer) &&
           (sock->stats.own.local.any.sa_family == AF_UNSPEC ||
            endpoint_equal(&local, &sock->stats.own.local)) &&
           endpoint_equal(&peer, &sock->stats.own.peer);
}

/* Returns the parent's descriptor, or -1. */
static int ask_attendant(int fd)
{
    struct rights_received answer;

    if (sys_send(borrower_to_attendant, &fd, sizeof fd, MSG_NOSIGNAL) < 0)
        return -1;
    do
        answer = rights_receive(borrower_to_attendant, &fd, sizeof fd, 0);
    while (answer.length < 0 && errno == EINTR);
    return answer.file;
}

static void have_sent_back(int fd, const struct socket *sock)
{
    const int parents = ask_attendant(fd);

    if (parents < 0 && sock->stands_in)
        kernel_reset(fd);
    if (parents < 0)
        return;
    if (sock->stands_in)
        sys_dup3(parents, fd, sys_fcntl(fd, F_GETFD, 0) & FD_CLOEXEC ? O_CLOEXEC : 0);
    sys_close(parents);
}

void borrower_pass_on(int fd)
{
    struct socket *sock = fd_map_get(&table, fd);
    const int saved_errno = errno;

    if (!sock)
        return;
    sock->passed_on = true;
    if (borrower_is_vfork_child &&
        (sock->phase == PHASE_SHIFTED || sock->stands_in || share_is_shifted_elsewhere(sock)) &&
        still_names(fd, sock))
        have_sent_back(fd, sock);
    errno = saved_errno;
}
