#include "socket/call/descriptors.h"

#include "base/os/self.h"
#include "base/sys.h"
#include "socket/call/options.h"
#include "socket/call/start.h"
#include "socket/core/kernel.h"
#include "socket/core/mode.h"
#include "socket/life/attach.h"
#include "socket/life/close.h"
#include "socket/life/escape.h"
#include "socket/life/lookup.h"
#include "socket/life/policy.h"
#include "socket/shifted/drive.h"

static _Atomic int highest_copy;

/* `still_open` is false if the program closed it behind the library's back. */
static void drop(int fd, bool still_open)
{
    lock_take(&table_lock);
    struct socket *sock = lookup_find(fd);
    if (sock) {
        fd_map_set(&table, fd, NULL);
        if (--sock->descriptors == 0)
            table_unindex(sock);
        if (sock->fd == fd && (sock->descriptors > 0 || !still_open))
            attach_move(sock, sock->descriptors > 0 ? fd_map_find(&table, 0, sock) : -1);
    }
    lock_release(&table_lock);
    if (!sock)
        return;
    if (sock->descriptors > 0)
        socket_tell(sock, CHANGE_DESCRIPTOR_CLOSED, fd);
    else
        close_last_descriptor(sock);
    socket_unlock(sock);
}

/* A locked connection for a descriptor that the kernel has just given out, or NULL. */
static struct socket *add(int fd)
{
    if (table_has(fd))
        drop(fd, false);
    lock_take(&table_lock);
    struct socket *sock = socket_new(fd);
    if (sock && fd_map_set(&table, fd, sock)) {
        sock->descriptors = 1;
    } else if (sock) {
        socket_free(sock);
        socket_unlock(sock);
        sock = NULL;
    }
    lock_release(&table_lock);
    if (sock && fd <= STDERR_FILENO)
        sock->barred = DETAIL_STANDARD_STREAM;
    return sock;
}

void descriptors_track(int fd, bool is_sdp)
{
    if (!start_library())
        return;

    const int saved_errno = socket_enter();
    struct socket *sock = add(fd);

    if (sock) {
        sock->traits.is_sdp = is_sdp;
        socket_unlock(sock);
    }
    socket_leave(saved_errno);
}

bool descriptors_is_sdp(int fd)
{
    const struct socket *sock = fd_map_get(&table, fd);

    return sock && sock->traits.is_sdp;
}

bool descriptors_has_been_connected(int fd)
{
    const struct socket *sock = fd_map_get(&table, fd);

    return sock && sock->phase != PHASE_UNCONNECTED;
}

/* Whether the kernel would give the same address back, so that it need not be asked. */
static bool is_definite(const union endpoint *endpoint)
{
    const struct sockaddr_in6 *v6 = &endpoint->v6;

    if (endpoint->any.sa_family == AF_INET)
        return endpoint->v4.sin_addr.s_addr != htonl(INADDR_ANY);
    return endpoint->any.sa_family == AF_INET6 && !IN6_IS_ADDR_UNSPECIFIED(&v6->sin6_addr) &&
           !IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr) && v6->sin6_scope_id == 0;
}

/* A short connection costs no system call, so its own address is looked up only on need. */
static void begin(struct socket *sock, enum origin origin)
{
    if (close_report_is_wanted() || (sock->stats.own.accepted && config_has_rules()))
        socket_locate(sock);
    if (origin != ORIGIN_CONNECTING && !is_definite(&sock->stats.own.peer))
        kernel_peer_address(sock->fd, &sock->stats.own.peer);
    sock->origin = origin;
    sock->phase = PHASE_TCP;
    socket_set_reason(sock, DETAIL_NOT_BUSY);
    policy_apply_rules(sock);
    records_publish(&sock->stats, sock->fd, true);
}

void descriptors_connecting(int fd, const struct sockaddr *peer, socklen_t length, bool done)
{
    const int saved_errno = socket_enter();
    struct socket *sock = lookup_find(fd);

    if (sock && sock->phase == PHASE_UNCONNECTED) {
        endpoint_set(&sock->stats.own.peer, peer, length);
        begin(sock, done ? ORIGIN_CONNECTED : ORIGIN_CONNECTING);
    } else if (sock && !done && !share_is_foreign(sock)) {
        /* The kernel's counters still hold the first attempt. */
        policy_bar(sock, DETAIL_RECONNECT);
    }
    if (sock)
        socket_unlock(sock);
    socket_leave(saved_errno);
}

void descriptors_disconnecting(int fd)
{
    const int saved_errno = socket_enter();
    struct socket *sock = lookup_use(fd, DETAIL_DISCONNECT);

    if (sock) {
        /* The kernel will drop what is unread, too. */
        if (sock->spell) {
            drive_reset(sock, DETAIL_DISCONNECT);
            sock->spell->haste = HASTE_NOW;
            service_wake(&sock->task);
        }
        escape_socket(sock, DETAIL_DISCONNECT);
        socket_unlock(sock);
    }
    socket_leave(saved_errno);
}

void descriptors_accepted(int listener, int fd, const struct sockaddr *peer, socklen_t length)
{
    const int saved_errno = socket_enter();
    struct socket *sock = lookup_find(listener);

    if (sock && !start_is_inert())
        socket_learn_port(sock);

    const struct traits traits = sock ? sock->traits : (struct traits){.may_clamp_mss = true};
    const unsigned expired = sock ? mode_expired(sock) : 0;

    if (sock)
        socket_unlock(sock);
    /* A listener from another program is not in the table, yet what it accepts is new. */
    const bool is_tcp =
        sock || (!start_is_inert() && sys_get_option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP);
    if (is_tcp && start_library() && (sock = add(fd))) {
        sock->barred = traits.bars ? traits.bars : sock->barred;
        sock->traits = traits;
        sock->mode.expired = expired;
        sock->stats.own.accepted = 1;
        endpoint_set(&sock->stats.own.peer, peer, length);
        begin(sock, ORIGIN_CONNECTED);
        socket_unlock(sock);
    }
    socket_leave(saved_errno);
}

void descriptors_copied(int fd, int copy)
{
    for (int seen = highest_copy;
         copy > seen && !atomic_compare_exchange_weak(&highest_copy, &seen, copy);)
        ;
    if ((!table_has(fd) && !table_has(copy)) || self_is_borrowed())
        return;

    const int saved_errno = socket_enter();

    drop(copy, false);
    lock_take(&table_lock);
    struct socket *sock = lookup_find(fd);
    const bool listed = sock && fd_map_set(&table, copy, sock);
    if (sock) {
        sock->descriptors += listed;
        socket_unlock(sock);
    }
    lock_release(&table_lock);
    /* stdio reads and writes the first three without a call that Shunt could see. */
    if (sock && (!listed || copy <= STDERR_FILENO))
        escape_for_good(fd, listed ? DETAIL_STANDARD_STREAM : DETAIL_UNLISTED_COPY);
    socket_leave(saved_errno);
}

/* A child made past libc must not end its parent's stream, and only a system call tells. */
static bool is_parents(int fd)
{
    const struct socket *sock = fd_map_get(&table, fd);

    return sock && (sock->phase == PHASE_HANDSHAKE || sock->phase == PHASE_SHIFTED ||
                    close_report_is_wanted())
               ? self_is_borrowed()
               : self_seems_borrowed();
}

void descriptors_forget(int fd)
{
    if (!table_has(fd) || is_parents(fd))
        return;

    const int saved_errno = socket_enter();

    drop(fd, true);
    socket_leave(saved_errno);
}

void descriptors_replacing(int fd)
{
    if (!table_has(fd) || is_parents(fd))
        return;

    const int saved_errno = socket_enter();
    struct socket *sock = lookup_find(fd);
    const bool stays = sock && close_ahead(sock);

    if (sock)
        socket_unlock(sock);
    if (!stays)
        drop(fd, true);
    socket_leave(saved_errno);
}

/* A descriptor by which this process knows the socket already, or -1. */
static int find_twin(uint64_t inode)
{
    lock_take(&table_lock);

    const struct socket *sock = table_find_inode(inode);
    const int twin = sock ? fd_map_find(&table, 0, sock) : -1;

    lock_release(&table_lock);
    return twin;
}

static void index_by_inode(int fd, uint64_t inode)
{
    lock_take(&table_lock);

    struct socket *sock = fd_map_get(&table, fd);

    if (sock)
        table_index(sock, inode);
    lock_release(&table_lock);
}

void descriptors_passing(int fd)
{
    if (!table_has(fd))
        return;
    escape_expose(fd, DETAIL_RIGHTS);
    if (self_is_borrowed())
        return;

    const int saved_errno = socket_enter();

    index_by_inode(fd, kernel_inode(fd));
    socket_leave(saved_errno);
}

static bool is_standard_stream(uint64_t inode)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (kernel_inode(fd) == inode)
            return true;
    return false;
}

static void adopt(int fd, uint64_t inode, bool accepted)
{
    struct socket *sock = add(fd);

    if (!sock)
        return;
    sock->barred = is_standard_stream(inode) ? DETAIL_STANDARD_STREAM : options_find_harm(fd);
    sock->is_exposed = sock->has_had_channel = sock->traits.may_clamp_mss = true;
    sock->stats.own.accepted = accepted;
    socket_locate(sock);
    begin(sock, ORIGIN_INHERITED);
    socket_unlock(sock);
    index_by_inode(fd, inode);
}

void descriptors_received(int fd)
{
    bool accepted;

    descriptors_copied(-1, fd);
    if (start_is_inert())
        return;

    const int saved_errno = socket_enter();
    const uint64_t inode = kernel_inode(fd);

    if (inode && sys_get_option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP && start_library()) {
        const int twin = find_twin(inode);

        if (twin >= 0)
            descriptors_copied(twin, fd);
        else if (kernel_find_role(fd, &accepted))
            adopt(fd, inode, accepted);
    }
    socket_leave(saved_errno);
}

int descriptors_highest_seen(void)
{
    return highest_copy >= table_end() ? highest_copy : table_end() - 1;
}
