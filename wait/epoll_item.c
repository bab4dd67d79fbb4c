#include "wait/epoll_item.h"

#include "base/pool.h"
#include "base/sys.h"
#include "socket/core/evidence.h"
#include "socket/life/claim.h"
#include "socket/life/policy.h"
#include "socket/shifted/drive.h"
#include "socket/shifted/readiness.h"
#include "wait/one_shot.h"

#include <errno.h>

/* Asking about a one-shot costs time in proportion to its set. */
#define MOST_MEMBERS_TO_ASK 512

static struct pool pool = POOL_OF(struct epoll_item);

struct epoll_item *epoll_item_of(struct list_node *node)
{
    struct watcher *watcher = CONTAINER_OF(node, struct watcher, node);

    return watcher->is_thread ? NULL : CONTAINER_OF(watcher, struct epoll_item, watcher);
}

int epoll_item_tell_kernel(struct epoll_item *item, int operation)
{
    /* The kernel knows an item by its number, and one that was closed cannot be named again. */
    const int fd = item->fd_closed ? item->sock->fd : item->fd;

    return sys_epoll_ctl(item->set->fd, operation, fd, &item->event);
}

int epoll_item_assert(struct epoll_item *item, int operation)
{
    const int result = epoll_item_tell_kernel(item, operation);

    if (result == 0 || !item->sock->share || item->fd_closed ||
        (errno != ENOENT && errno != EEXIST))
        return result;
    if (operation == EPOLL_CTL_DEL)
        return 0;
    return epoll_item_tell_kernel(item, operation == EPOLL_CTL_ADD ? EPOLL_CTL_MOD : EPOLL_CTL_ADD);
}

static void open_lane(struct epoll_item *item)
{
    struct lane *lane = item->lane ? NULL : readiness_open_lane(item->sock, item->set);

    if (lane && epoll_lanes_add(&item->set->lanes, lane))
        item->lane = lane;
}

static void close_lane(struct epoll_item *item)
{
    if (item->lane)
        epoll_lanes_remove(&item->set->lanes, item->lane);
    item->lane = NULL;
}

static void release_holds(struct epoll_item *item)
{
    item->sock->raw_calls[READING] -= item->holds_reader;
    item->sock->raw_calls[WRITING] -= item->holds_writer;
    item->holds_reader = item->holds_writer = false;
}

static void unmanage(struct epoll_item *item)
{
    close_lane(item);
    list_remove(&item->set->hot, &item->heat);
    item->managed = false;
    item->set->transitions++;
    epoll_set_remove_managed(item->set);
    epoll_set_update_bell(item->set);
}

bool epoll_item_manage(struct epoll_item *item)
{
    struct epoll_set *set = item->set;

    lock_take(&set->lock);
    item->managed = epoll_set_add_managed(set);
    if (item->managed) {
        open_lane(item);
        epoll_item_tell_kernel(item, EPOLL_CTL_DEL);
        set->transitions++;
        item->is_fresh = true;
        release_holds(item);
        epoll_set_heat(set, item);
    }
    lock_release(&set->lock);
    /* For the safety net, in case its waits are hidden. */
    if (!set->seen.look)
        service_wake(&item->sock->task);
    return item->managed;
}

void epoll_item_give_to_kernel(struct epoll_item *item)
{
    lock_take(&item->set->lock);
    epoll_item_assert(item, EPOLL_CTL_ADD);
    unmanage(item);
    lock_release(&item->set->lock);
}

void epoll_item_free(struct epoll_item *item)
{
    struct epoll_set *set = item->set;

    release_holds(item);
    /* Some loops keep a socket in the set only while they wait for it. */
    if (set->seen.wait)
        evidence_note_set_left(item->sock);
    lock_take(&set->lock);
    list_remove(&item->sock->watchers, &item->watcher.node);
    list_remove(&set->members, &item->member);
    if (item->managed)
        unmanage(item);
    item->sock = NULL;
    lock_release(&set->lock);
    pool_give(&pool, item);
}

/* An armed one-shot may fire in another thread at any time, so it waits for its next arming. */
static bool must_wait(struct epoll_item *item)
{
    if (item->managed || item->fd_closed || !(item->event.events & EPOLLONESHOT))
        return false;
    lock_take(&item->set->lock);
    item->disabled = item->set->members.length <= MOST_MEMBERS_TO_ASK &&
                     one_shot_is_spent(item->set->fd, item->fd);
    lock_release(&item->set->lock);
    return !item->disabled;
}

static void on_attached(struct epoll_item *item)
{
    struct socket *sock = item->sock;
    const bool can_wait = must_wait(item);

    if (item->managed) {
        lock_take(&item->set->lock);
        open_lane(item);
        epoll_set_heat(item->set, item);
        lock_release(&item->set->lock);
        return;
    }
    if (!can_wait && !item->fd_closed && epoll_item_manage(item))
        return;
    release_holds(item);
    item->holds_reader = true;
    item->holds_writer = !can_wait;
    sock->raw_calls[READING]++;
    sock->raw_calls[WRITING] += !can_wait;
    if (item->fd_closed)
        policy_bar(sock, DETAIL_CLOSED_IN_SET);
    if (!can_wait)
        drive_go_back(sock, item->fd_closed ? DETAIL_CLOSED_IN_SET : DETAIL_NO_WATCH);
}

static void on_closed(struct epoll_item *item)
{
    const struct socket *sock = item->sock;

    /* The library may keep the socket open for a while, and the kernel would keep the item. */
    if (!item->managed && sock->phase == PHASE_SHIFTED)
        epoll_item_tell_kernel(item, EPOLL_CTL_DEL);
    epoll_item_free(item);
}

static void notice(struct watcher *watcher, enum change change, int fd)
{
    struct epoll_item *item = CONTAINER_OF(watcher, struct epoll_item, watcher);
    const bool kernel_answers = change == CHANGE_DETACHED || change == CHANGE_UNHEARD;

    if (item->dormant && change != CHANGE_WAKE) {
        epoll_item_free(item);
    } else if (change == CHANGE_ATTACHED) {
        on_attached(item);
    } else if (change == CHANGE_CLOSED) {
        on_closed(item);
    } else if (change == CHANGE_DESCRIPTOR_CLOSED) {
        item->fd_closed |= item->fd == fd;
    } else if (kernel_answers && !item->managed) {
        release_holds(item);
    } else if (kernel_answers && !item->disabled) {
        /* The kernel has no way to add a one-shot that has fired: see epoll_control.c. */
        epoll_item_give_to_kernel(item);
    } else if (item->managed && !item->dormant) {
        lock_take(&item->set->lock);
        if (change == CHANGE_CHANNEL_ENDING)
            close_lane(item);
        epoll_set_heat(item->set, item);
        lock_release(&item->set->lock);
    }
}

struct epoll_item *epoll_item_make(struct socket *sock, struct epoll_set *set, int fd,
                                   const struct epoll_event *event)
{
    struct epoll_item *item = pool_take(&pool);
    const size_t rest = offsetof(struct epoll_item, set);

    if (!item)
        return NULL;
    lock_take(&set->lock);
    memset((char *)item + rest, 0, sizeof *item - rest);
    item->watcher =
        (struct watcher){.notice = notice, .interest = event->events, .seen = &set->seen};
    item->set = set;
    item->event = *event;
    item->fd = fd;
    item->sock = sock;
    list_append(&set->members, &item->member);
    list_append(&sock->watchers, &item->watcher.node);
    lock_release(&set->lock);
    return item;
}

static bool is_member(const struct socket *sock, const struct epoll_set *set)
{
    LIST_EACH (node, &sock->watchers) {
        if (epoll_item_of(node) && epoll_item_of(node)->set == set && !epoll_item_of(node)->dormant)
            return true;
    }
    return false;
}

static void adopt(struct socket *sock, void *set)
{
    while (share_is_foreign(sock) && is_member(sock, set))
        claim_step(sock, DETAIL_RELATIVE_USES);
    /* The parent may have taken the item out of the kernel's set, and then closed the socket. */
    LIST_EACH (node, &sock->watchers) {
        struct epoll_item *item = epoll_item_of(node);

        if (item && item->set == set && !item->managed && !item->fd_closed && !item->disabled &&
            sock->share)
            epoll_item_tell_kernel(item, EPOLL_CTL_ADD);
    }
}

void epoll_adopt_inherited(struct epoll_set *set)
{
    socket_for_each(adopt, set);
    set->inherited = false;
}

static void inherit(struct socket *sock, void *unused)
{
    (void)unused;
    LIST_EACH (node, &sock->watchers) {
        struct epoll_item *item = epoll_item_of(node);

        item->heat = (struct list_node){0};
        item->managed = item->holds_reader = item->holds_writer = false;
        item->lane = NULL;
    }
}

void epoll_items_after_fork(void)
{
    pool_after_fork(&pool);
    socket_for_each_locked(inherit, NULL);
}
