/*
 * The caller makes the pages and sends them with its greeting; the listener maps them and answers.
 * Neither says a word to a process that does not belong to the owner of the far TCP socket.
 */
#include "base/clock.h"
#include "base/own_fd.h"
#include "base/pool.h"
#include "base/sys.h"
#include "config/config.h"
#include "link/service.h"
#include "shm/doorbell.h"
#include "shm/greeting.h"
#include "shm/owner.h"
#include "shm/ring_link.h"
#include "shm/shm.h"

#include <errno.h>
#include <stdlib.h>

/* Both ends become busy at nearly the same moment, so the first retry comes soon. */
#define FIRST_PAUSE (100 * MICROSECOND)
#define LONGEST_PAUSE (500 * MILLISECOND)
#define BACKLOG 8

struct meeting {
    struct task task;
    struct list_node node;
    struct meeting_request *request;
    uint64_t cookie;     /* of our TCP socket */
    uint64_t far_cookie; /* of the far one, once `partner` has been checked */
    uint64_t next_try;
    uint64_t pause;
    int door;    /* the socket that listens, or that is yet to bind or connect */
    int partner; /* connected to a process of the right user, and watched */
    bool listening;
    struct shm_region region;
    enum reason excuse; /* what to say at the deadline */

    /* The meeting ends when one of these is set. */
    struct link *link;
    enum reason failure;
};

static struct list meetings;
static struct pool pool = POOL_OF(struct meeting);

static uint32_t own_window(void)
{
    return (uint32_t)(settings.window < SHM_WINDOW_MIN   ? SHM_WINDOW_MIN
                      : settings.window > SHM_WINDOW_MAX ? SHM_WINDOW_MAX
                                                         : settings.window);
}

static bool has_ended(const struct meeting *meeting)
{
    return meeting->link || meeting->failure;
}

static void drop_partner(struct meeting *meeting)
{
    if (meeting->partner >= 0)
        service_unwatch(meeting->partner);
    shm_doorbell_close(meeting->partner);
    meeting->partner = -1;
    shm_region_unmap(&meeting->region);
}

/* Callers who wait in the backlog may have sent files: see shm/doorbell.h. */
static void close_door(int door)
{
    service_unwatch(door);
    sys_shutdown(door, SHUT_RDWR);
    for (int fd; (fd = sys_accept4(door, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
        own_fd_guard(fd);
        shm_doorbell_prepare(fd);
        shm_doorbell_close(fd);
    }
    own_fd_close(door);
}

static void dissolve(struct meeting *meeting)
{
    drop_partner(meeting);
    if (meeting->listening)
        close_door(meeting->door);
    else
        own_fd_close(meeting->door);
    service_retire(&meeting->task);
    list_remove(&meetings, &meeting->node);
    meeting->request->state = NULL;
    pool_give(&pool, meeting);
}

/*
 * After a reset anybody may make a new connection with the same four-tuple. So the far socket
 * counts only if the near one, looked up after it, is still ours.
 */
static enum reason check_partner(struct meeting *meeting, int fd)
{
    const union endpoint *const here = &meeting->request->local;
    const union endpoint *const there = &meeting->request->peer;
    struct ucred partner;
    socklen_t length = sizeof partner;
    struct shm_owner far;
    struct shm_owner near;
    enum reason reason = shm_owner_find(there, here, &far);

    if (!reason)
        reason = shm_owner_find(here, there, &near);
    if (reason)
        return reason;
    if (!far.held || near.cookie != meeting->cookie)
        return REASON_NO_PEER;
    if (sys_getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &partner, &length) != 0 ||
        partner.uid != far.user || !shm_owner_is_one_user(far.user))
        return REASON_UNPROVEN;
    meeting->far_cookie = far.cookie;
    return REASON_NONE;
}

/* Takes over `fd`. The newest partner replaces an earlier one, so a silent one blocks nothing. */
static bool admit(struct meeting *meeting, int fd)
{
    const enum reason reason = check_partner(meeting, fd);

    shm_doorbell_prepare(fd);
    if (reason) {
        meeting->excuse = reason;
        shm_doorbell_close(fd);
        return false;
    }
    drop_partner(meeting);
    meeting->partner = fd;
    if (!service_watch(&meeting->task, fd, EPOLLIN))
        meeting->failure = REASON_RESOURCES;
    return !meeting->failure;
}

static bool greet(const struct meeting *meeting, uint32_t window, int file)
{
    const struct shm_greeting greeting = {.cookie = meeting->cookie, .window = window};

    return shm_greeting_send(meeting->partner, greeting, file);
}

static void refuse(struct meeting *meeting, enum reason reason)
{
    const struct shm_greeting greeting = {.cookie = meeting->cookie, .refusal = reason};

    shm_greeting_send(meeting->partner, greeting, -1);
    meeting->failure = reason;
}

static void make_link(struct meeting *meeting, uint32_t window, enum shm_side side)
{
    meeting->link = shm_link_create(meeting->region, window, side, meeting->partner);
    if (!meeting->link) {
        meeting->failure = REASON_RESOURCES;
        return;
    }
    service_unwatch(meeting->partner);
    meeting->partner = -1;
    meeting->region = (struct shm_region){0};
}

static void offer_pages(struct meeting *meeting)
{
    const size_t size = shm_region_size(own_window());
    const int file = shm_region_create(size);

    if (file < 0 || shm_region_map(&meeting->region, file, size) != REASON_NONE) {
        refuse(meeting, REASON_RESOURCES);
    } else if (!greet(meeting, own_window(), file)) {
        if (errno != EPIPE && errno != ECONNRESET)
            meeting->excuse = REASON_RESOURCES;
        drop_partner(meeting);
    }
    own_fd_close(file);
}

/* A `file` of -1 is what a process gets that has no descriptor left. */
static void accept_pages(struct meeting *meeting, uint32_t offered, int file)
{
    const uint32_t window = offered < own_window() ? offered : own_window();
    const enum reason reason =
        file < 0 ? REASON_RESOURCES
                 : shm_region_map(&meeting->region, file, shm_region_size(window));

    if (reason)
        refuse(meeting, reason);
    else if (greet(meeting, window, -1))
        make_link(meeting, window, SHM_LISTENER);
    else
        drop_partner(meeting);
}

static void hear_partner(struct meeting *meeting)
{
    struct shm_greeting greeting;
    int file;
    const enum shm_hearing hearing = shm_greeting_receive(meeting->partner, &greeting, &file);

    if (hearing == SHM_HEARD_NOTHING_YET)
        return;
    if (hearing == SHM_HEARD_REFUSAL && greeting.refusal == REASON_VERSION)
        refuse(meeting, REASON_VERSION);
    else if (hearing == SHM_HEARD_NONSENSE || greeting.cookie != meeting->far_cookie)
        drop_partner(meeting);
    else if (hearing == SHM_HEARD_REFUSAL)
        meeting->failure = (enum reason)greeting.refusal;
    else if (meeting->request->listens)
        accept_pages(meeting, (uint32_t)greeting.window, file);
    else if (greeting.window <= own_window() && file < 0)
        make_link(meeting, (uint32_t)greeting.window, SHM_CALLER);
    else
        meeting->failure = REASON_PROTOCOL;
    own_fd_close(file);
}

static void take_callers(struct meeting *meeting)
{
    for (int i = 0; i < BACKLOG && !has_ended(meeting); i++) {
        const int fd =
            own_fd_adopt(sys_accept4(meeting->door, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

        if (fd < 0) {
            if (errno != EAGAIN && errno != ECONNABORTED)
                meeting->failure = REASON_RESOURCES;
            return;
        }
        if (admit(meeting, fd))
            hear_partner(meeting);
    }
}

static void try_to_listen(struct meeting *meeting)
{
    struct sockaddr_un address;
    const socklen_t length =
        shm_meeting_address(&address, &meeting->request->local, &meeting->request->peer);

    if (sys_bind(meeting->door, (const struct sockaddr *)&address, length) != 0) {
        meeting->excuse = errno == EADDRINUSE ? REASON_UNPROVEN : REASON_RESOURCES;
        return;
    }
    meeting->listening = sys_listen(meeting->door, BACKLOG) == 0 &&
                         service_watch(&meeting->task, meeting->door, EPOLLIN);
    if (!meeting->listening)
        meeting->failure = REASON_RESOURCES;
}

/* A socket that was refused can try again, so a plain peer costs one system call a try. */
static void try_to_call(struct meeting *meeting)
{
    struct sockaddr_un address;
    const socklen_t length =
        shm_meeting_address(&address, &meeting->request->peer, &meeting->request->local);
    const int fd = meeting->door;

    if (sys_connect(fd, (const struct sockaddr *)&address, length) != 0)
        return;
    meeting->door = -1;
    if (admit(meeting, fd))
        offer_pages(meeting);
}

static bool must_try(const struct meeting *meeting)
{
    return !has_ended(meeting) && !meeting->listening && meeting->partner < 0;
}

static void try_again(struct meeting *meeting, uint64_t now)
{
    meeting->next_try = now + meeting->pause;
    meeting->pause = clock_earlier(2 * meeting->pause, LONGEST_PAUSE);
    if (meeting->door < 0)
        meeting->door =
            own_fd_adopt(sys_socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (meeting->door < 0)
        meeting->failure = REASON_RESOURCES;
    else if (meeting->request->listens)
        try_to_listen(meeting);
    else
        try_to_call(meeting);
}

static void conclude(struct meeting *meeting)
{
    struct meeting_request *const request = meeting->request;
    struct link *const link = meeting->link;
    const enum reason reason = has_ended(meeting) ? meeting->failure : meeting->excuse;

    dissolve(meeting);
    request->finish(request, link, reason);
}

static void run_meeting(struct task *task)
{
    struct meeting *const meeting = CONTAINER_OF(task, struct meeting, task);
    const uint64_t deadline = meeting->request->deadline;
    const uint64_t now = clock_now();

    if (meeting->partner >= 0)
        hear_partner(meeting);
    if (meeting->listening)
        take_callers(meeting);
    if (must_try(meeting) && now >= meeting->next_try && now < deadline)
        try_again(meeting, now);
    if (has_ended(meeting) || now >= deadline)
        conclude(meeting);
    else
        service_wake_at(task,
                        clock_earlier(must_try(meeting) ? meeting->next_try : NEVER, deadline));
}

static enum reason start_meeting(struct meeting_request *request)
{
    struct shm_owner near;
    const enum reason reason = shm_owner_find(&request->local, &request->peer, &near);

    if (reason)
        return reason;

    if (!near.held)
        return REASON_NO_PEER;

    /* The peer would turn us away; or the connection is gone, and this one is somebody else's. */
    if (near.user != sys_geteuid())
        return REASON_UNPROVEN;

    struct meeting *const meeting = pool_take(&pool);

    if (!meeting)
        return REASON_RESOURCES;
    *meeting = (struct meeting){.request = request,
                                .cookie = near.cookie,
                                .pause = FIRST_PAUSE,
                                .door = -1,
                                .partner = -1,
                                .excuse = REASON_NO_PEER};
    if (!service_enrol(&meeting->task, run_meeting)) {
        pool_give(&pool, meeting);
        return REASON_RESOURCES;
    }
    request->state = meeting;
    list_append(&meetings, &meeting->node);
    service_wake(&meeting->task);
    return REASON_NONE;
}

static void cancel_meeting(struct meeting_request *request)
{
    if (request->state)
        dissolve(request->state);
}

/* The structures stay, as those of the links do. The mappings were not inherited. */
static void after_fork(void)
{
    LIST_EACH (node, &meetings) {
        struct meeting *const meeting = CONTAINER_OF(node, struct meeting, node);

        own_fd_close(meeting->door);
        own_fd_close(meeting->partner);
        meeting->door = meeting->partner = -1;
    }
    shm_links_after_fork();
    shm_owner_rest();
}

const struct meeting_ops shm_meeting = {
    .start = start_meeting,
    .cancel = cancel_meeting,
    .rest = shm_owner_rest,
    .after_fork = after_fork,
};
