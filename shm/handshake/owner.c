#include "shm/handshake/owner.h"

#include "base/os/own_fd.h"
#include "base/sys.h"
#include "shm/shm.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DEFAULT_OVERFLOW_USER 65534

struct question {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
};

/* The attributes that follow are not needed, and are cut off. */
struct answer {
    struct nlmsghdr header;
    union {
        struct inet_diag_msg socket;
        struct nlmsgerr error;
    };
};

static int diag_fd = -1;

static struct {
    bool known;
    bool all_mapped;
    uid_t overflow;
} users;

static void put_address(__be32 to[4], const union endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET6)
        memcpy(to, &endpoint->v6.sin6_addr, sizeof endpoint->v6.sin6_addr);
    else
        to[0] = endpoint->v4.sin_addr.s_addr;
}

/* A question about IPv4 also finds an IPv6 socket with v4-mapped addresses. */
static struct question question_about(const union endpoint *local, const union endpoint *peer)
{
    struct question question = {
        .header = {.nlmsg_len = sizeof question,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_family = (uint8_t)local->any.sa_family,
                 .sdiag_protocol = IPPROTO_TCP,
                 .idiag_states = UINT32_MAX,
                 .id = {.idiag_sport = htons(endpoint_port(local)),
                        .idiag_dport = htons(endpoint_port(peer)),
                        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };

    put_address(question.body.id.idiag_src, local);
    put_address(question.body.id.idiag_dst, peer);
    if (local->any.sa_family == AF_INET6)
        question.body.id.idiag_if = local->v6.sin6_scope_id;
    return question;
}

/* The kernel has answered by the time that send() returns. */
static bool ask(const struct question *question, struct answer *answer)
{
    struct sockaddr_nl sender = {0};
    socklen_t length = sizeof sender;

    if (diag_fd < 0)
        diag_fd =
            own_fd_adopt(sys_socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
    if (diag_fd < 0)
        return false;
    if (sys_send(diag_fd, question, sizeof *question, MSG_DONTWAIT) > 0 &&
        sys_recvfrom(diag_fd, answer, sizeof *answer, MSG_DONTWAIT, (struct sockaddr *)&sender,
                     &length) > 0 &&
        sender.nl_pid == 0)
        return true;

    /* An answer left behind would be taken for that to the next question. */
    shm_owner_rest();
    return false;
}

enum reason shm_owner_find(const union endpoint *local, const union endpoint *peer,
                           struct shm_owner *owner)
{
    const struct question question = question_about(local, peer);
    struct answer answer = {0};
    const struct inet_diag_msg *const found = &answer.socket;

    if (!ask(&question, &answer))
        return REASON_RESOURCES;

    /* With no such connection, the kernel answers with whatever listens on the port. */
    if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || found->idiag_state == TCP_LISTEN ||
        found->id.idiag_dport != question.body.id.idiag_dport)
        return REASON_NO_PEER;
    *owner = (struct shm_owner){
        .cookie = (uint64_t)found->id.idiag_cookie[1] << 32 | found->id.idiag_cookie[0],
        .inode = found->idiag_inode,
        .user = found->idiag_uid,
    };
    return REASON_NONE;
}

bool shm_peer_is_local(const union endpoint *local, const union endpoint *peer)
{
    const union endpoint *const far_local = peer;
    const union endpoint *const far_peer = local;
    struct shm_owner owner;
    const enum reason reason = shm_owner_find(far_local, far_peer, &owner);

    /* If the kernel cannot be asked, the handshake will give the reason. */
    return reason == REASON_NONE || (reason == REASON_RESOURCES && endpoint_is_loopback(peer));
}

/* The number in column `column`, from 0, of a file's first line. */
static bool read_number(const char *path, int column, unsigned long *number)
{
    char text[64];
    char *at = text;

    if (sys_read_text(path, text, sizeof text) <= 0)
        return false;
    for (int i = 0; i <= column; i++)
        *number = strtoul(at, &at, 10);
    return true;
}

/* For a chroot. The kernel refuses an owner that has no number here before it checks any right. */
static bool highest_user_is_mapped(void)
{
    const int fd = sys_memfd_create("shunt-probe", MFD_CLOEXEC);

    if (fd < 0)
        return false;

    const bool mapped = sys_call(SYS_fchown, fd, UINT32_MAX - 1, (gid_t)-1) == 0 || errno == EPERM;

    sys_close(fd);
    return mapped;
}

static void learn_users(void)
{
    unsigned long overflow = 0;
    unsigned long mapped = 0;
    const bool have_overflow = read_number("/proc/sys/kernel/overflowuid", 0, &overflow);

    users.known = read_number("/proc/self/uid_map", 2, &mapped) && have_overflow;
    users.overflow = have_overflow ? (uid_t)overflow : DEFAULT_OVERFLOW_USER;
    users.all_mapped = users.known ? mapped == UINT32_MAX : highest_user_is_mapped();
}

bool shm_owner_is_one_user(uid_t user)
{
    if (!users.known)
        learn_users();
    return users.all_mapped || user != users.overflow;
}

void shm_owner_rest(void)
{
    own_fd_close(diag_fd);
    diag_fd = -1;
    users.known = false;
}
