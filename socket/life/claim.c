#include "socket/life/claim.h"

#include "base/sys.h"
#include "socket/core/family.h"
#include "socket/life/attach.h"
#include "socket/life/duty.h"
#include "socket/life/policy.h"
#include "socket/shifted/drive.h"

#include <stdio.h>
#include <string.h>

/* A killed owner says nothing, so whoever waits for one has to look. */
#define OWNER_CHECK (50 * MILLISECOND)

/* Fields of /proc/PID/stat. */
#define STAT_NAME 2
#define STAT_THREADS 20

/* A process whose first thread has ended before the others is called a zombie too. */
static bool is_zombie(pid_t pid)
{
    char path[32];
    char text[512];

    snprintf(path, sizeof path, "/proc/%d/stat", pid);

    const char *field = sys_read_text(path, text, sizeof text) > 0 ? strrchr(text, ')') : NULL;

    if (!field || strncmp(field, ") Z", 3) != 0)
        return false;
    for (int i = STAT_NAME; field && i < STAT_THREADS; i++)
        field = strchr(field + 1, ' ');
    return field && strncmp(field, " 1 ", 3) == 0;
}

static bool has_exited(pid_t pid)
{
    const int process = (int)sys_call(SYS_pidfd_open, pid, 0);

    if (process < 0)
        return (sys_kill(pid, 0) != 0 && errno == ESRCH) || is_zombie(pid);

    const bool exited = sys_events_now(process, POLLIN) & POLLIN;

    sys_close(process);
    return exited;
}

/* Bytes are in a process that cannot give them back. */
static void give_up(struct socket *sock, enum detail detail)
{
    drive_reset(sock, detail);
    policy_bar(sock, detail);
}

static void take_residue(struct socket *sock, bool (*attach)(struct socket *sock))
{
    if (!duty_enrol(sock) || !attach(sock)) {
        give_up(sock, DETAIL_NO_STREAM);
        share_announce(sock, SHARE_KERNEL_ONLY);
    }
}

static void inherit(struct socket *sock)
{
    sock->share->wanted = DETAIL_NONE;
    sock->holding.ask_until = 0;
    sock->has_had_channel = true;
    if (sock->share->estate == ESTATE_WHOLE) {
        if (sock->share->owes_fin)
            sys_shutdown(sock->fd, SHUT_WR);
        take_residue(sock, attach_estate);
    } else {
        give_up(sock, DETAIL_OWNER_KILLED);
        share_announce(sock, SHARE_KERNEL_ONLY);
    }
}

/* The owner is stopped. It will find this process's calls as it would a stranger's. */
static void go_on_without_owner(struct socket *sock)
{
    sock->holding.ask_until = 0;
    if (sock->share->estate == ESTATE_UNREAD) {
        give_up(sock, DETAIL_OWNER_TIMEOUT);
        return;
    }
    sock->share->is_exposed = true;
    sock->holding.is_outsider = true;
    socket_set_reason(sock, DETAIL_RELATIVE_STOPPED);
}

static void ask_owner(struct socket *sock, uint32_t word, enum detail detail)
{
    struct share *share = sock->share;
    const uint64_t now = clock_now();

    if (sock->holding.ask_until == 0)
        sock->holding.ask_until = socket_deadline();
    if (has_exited(share_owner_of(word))) {
        if (share_move(sock, word, SHARE_SHIFTED))
            inherit(sock);
        return;
    }
    share->wanted = (uint16_t)detail;
    family_ring();
    if (now >= sock->holding.ask_until) {
        go_on_without_owner(sock);
        return;
    }
    socket_unlock(sock);
    futex_wait(&share->word, word, now + OWNER_CHECK);
    socket_lock(sock);
}

/* The last user may still be asleep in the kernel, and is no more busy than this one. */
static void steal(struct socket *sock, enum detail detail)
{
    sock->share->is_exposed = true;
    sock->has_had_channel = true;
    sock->backoff.effort = 0;
    socket_set_reason(sock, detail);
}

static void take_open(struct socket *sock)
{
    const enum detail detail = sock->share->detail;

    /* A request that its owner has answered must not send the next one back. */
    sock->share->wanted = DETAIL_NONE;
    if (detail == DETAIL_NONE)
        return;
    sock->has_had_channel = true;
    if (sock->stats.record->shifts == 0)
        socket_set_reason(sock, detail);
}

void claim_step(struct socket *sock, enum detail detail)
{
    const uint32_t word = sock->share->word;

    records_publish(&sock->stats, sock->fd, false);
    sock->holding.is_outsider = false;
    if (share_state_of(word) != SHARE_SHIFTED)
        sock->holding.ask_until = 0;
    switch (share_state_of(word)) {
    case SHARE_OPEN:
        if (share_move(sock, word, SHARE_CLAIMED))
            take_open(sock);
        break;
    case SHARE_CLAIMED:
        if (share_move(sock, word, SHARE_CLAIMED))
            steal(sock, detail);
        break;
    case SHARE_SHIFTED:
        ask_owner(sock, word, detail);
        break;
    case SHARE_PARKED:
        if (share_move(sock, word, SHARE_SHIFTED))
            take_residue(sock, attach_parked);
        break;
    case SHARE_KERNEL_ONLY:
        policy_bar(sock, sock->share->detail ? sock->share->detail : DETAIL_RELATIVE_USES);
        break;
    case SHARE_SPENT:
        give_up(sock, DETAIL_FORK_UNREAD);
        break;
    }
}
