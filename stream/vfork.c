#include "stream/vfork.h"

#include "base/own_fd.h"
#include "base/rights.h"
#include "base/sys.h"
#include "stream/engine.h"
#include "stream/escape.h"
#include "stream/kernel.h"
#include "stream/meet.h"
#include "stream/process.h"
#include "stream/table.h"

#include <errno.h>

struct survey {
    bool needs_attendant;
    bool needs_fork;
};

__thread bool vfork_is_child;
static __thread int to_attendant = -1;
static _Atomic unsigned children;

/* Its answer bears the descriptor as the parent now has it, which may be a stand-in. */
static void attend(void *argument)
{
    const int to_child = (int)(intptr_t)argument;
    int fd;

    while (sys_recv(to_child, &fd, sizeof fd, 0) == sizeof fd) {
        stream_escape(fd);
        if (rights_send(to_child, &fd, sizeof fd, fd, 0) < 0)
            rights_send(to_child, &fd, sizeof fd, -1, 0);
    }
    own_fd_close(to_child);
}

static void dismiss_attendant(void)
{
    if (to_attendant >= 0)
        sys_shutdown(to_attendant, SHUT_RDWR);
    own_fd_close(to_attendant);
    to_attendant = -1;
}

static bool start_attendant(void)
{
    int ends[2];

    if (sys_socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    to_attendant = own_fd_adopt(ends[0]);

    const int to_child = own_fd_adopt(ends[1]);

    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    if (to_attendant >= 0 && to_child >= 0 && service_offload(attend, (void *)(intptr_t)to_child))
        return true;
    own_fd_close(to_child);
    return false;
}

/* A forced rule's meeting must not be held up, and another process's link is out of reach. */
static void survey_one(struct conn *conn, void *argument)
{
    struct survey *survey = argument;

    if (conn->descriptors == 0)
        return;
    conn->steady = false;
    survey->needs_attendant |= conn->phase == PHASE_ENGAGED;
    survey->needs_fork |= !share_reserve(conn) || (conn->phase == PHASE_MEETING && conn->eager);
}

bool vfork_begin(void)
{
    const int saved_errno = stream_enter();
    struct survey survey = {0};

    children++;
    meet_hold();
    conn_for_each(survey_one, &survey);

    const bool begins = !survey.needs_fork && (!survey.needs_attendant || start_attendant());

    if (!begins)
        vfork_end();
    stream_leave(saved_errno);
    return begins;
}

static void heed_mark(struct conn *conn, void *unused)
{
    (void)unused;
    if (atomic_exchange(&conn->passed_on, false))
        meet_never(conn, REASON_ESCAPE);
    if (children == 0)
        share_offer(conn);
    conn_advance(conn);
}

void vfork_end(void)
{
    const int saved_errno = stream_enter();

    dismiss_attendant();
    children--;
    conn_for_each(heed_mark, NULL);
    meet_release();
    stream_leave(saved_errno);
}

bool vfork_is_under_way(void)
{
    return children > 0;
}

/* The child may have given the number to something else. */
static bool still_names(int fd, const struct conn *conn)
{
    union endpoint local;
    union endpoint peer;

    return kernel_own_address(fd, &local) && kernel_peer_address(fd, &peer) &&
           endpoint_equal(&local, &conn->facts.local) && endpoint_equal(&peer, &conn->facts.peer);
}

/* Returns the parent's descriptor, or -1. */
static int ask_attendant(int fd)
{
    struct rights_received answer;

    if (sys_send(to_attendant, &fd, sizeof fd, MSG_NOSIGNAL) < 0)
        return -1;
    do
        answer = rights_receive(to_attendant, &fd, sizeof fd, 0);
    while (answer.length < 0 && errno == EINTR);
    return answer.file;
}

static void have_handed_back(int fd, const struct conn *conn)
{
    const int parents = ask_attendant(fd);

    if (parents < 0 && (conn->phase == PHASE_ENGAGED || conn->stands_in))
        kernel_reset(fd);
    if (parents < 0)
        return;
    if (conn->stands_in)
        sys_dup3(parents, fd, sys_fcntl(fd, F_GETFD, 0) & FD_CLOEXEC ? O_CLOEXEC : 0);
    sys_close(parents);
}

void vfork_pass_on(int fd)
{
    struct conn *conn = fd_map_get(&table, fd);
    const int saved_errno = errno;

    if (!conn)
        return;
    if (conn->phase != PHASE_ENGAGED && !conn->stands_in)
        conn->passed_on = true;
    else if (vfork_is_child && still_names(fd, conn))
        have_handed_back(fd, conn);
    errno = saved_errno;
}

void vfork_after_fork(void)
{
    children = 0;
}
