#include "wait/epoll_item.h"

#include "base/pool.h"
#include "base/sys.h"
#include "stream/engine.h"
#include "stream/hidden.h"
#include "stream/readiness.h"
#include "stream/table.h"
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
    const int fd = item->fd_closed ? item->conn->fd : item->fd;

    return sys_epoll_ctl(item->set->fd, operation, fd, &item->event);
}

int epoll_item_assert(struct epoll_item *item, int operation)
{
    const int result = epoll_item_tell_kernel(item, operation);

    if (result == 0 || !item->conn->share || item->fd_closed ||
        (errno != ENOENT && errno != EEXIST))
        return result;
    if (operation == EPOLL_CTL_DEL)
        return 0;
    return epoll_item_tell_kernel(item, operation == EPOLL_CTL_ADD ? EPOLL_CTL_MOD : EPOLL_CTL_ADD);
}

/* Two items of one connection in one set share a registration: a drain wakes both. */
static bool add_doorbell(struct epoll_item *item)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = item};
    const int doorbell = conn_doorbell(item->conn);

    if (doorbell < 0 || item->doorbell >= 0)
        return true;
    if (sys_epoll_ctl(item->set->inner, EPOLL_CTL_ADD, doorbell, &event) != 0)
        return errno == EEXIST;
    item->doorbell = doorbell;
    return true;
}

static void remove_doorbell(struct epoll_item *item)
{
    if (item->doorbell >= 0)
        sys_epoll_ctl(item->set->inner, EPOLL_CTL_DEL, item->doorbell, NULL);
    item->doorbell = -1;
}

static void release_holds(struct epoll_item *item)
{
    item->conn->raw_readers -= item->holds_reader;
    item->conn->raw_writers -= item->holds_writer;
    item->holds_reader = item->holds_writer = false;
}

static void unmanage(struct epoll_item *item)
{
    remove_doorbell(item);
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
    if (item->managed && !add_doorbell(item))
        unmanage(item);
    if (item->managed) {
        epoll_item_tell_kernel(item, EPOLL_CTL_DEL);
        set->transitions++;
        item->is_fresh = true;
        release_holds(item);
        epoll_set_heat(set, item);
    }
    lock_release(&set->lock);
    /* For the safety net, in case its waits are hidden. */
    if (!set->seen.look)
        service_wake(&item->conn->task);
    return item->managed;
}

void epoll_item_give_to_kernel(struct epoll_item *item)
{
    lock_take(&item->set->lock);
    epoll_item_assert(item, EPOLL_CTL_ADD);
    unmanage(item);
    lock_release(&item->set->lock);
}

static void pass_doorbell_on(const struct epoll_item *leaving)
{
    LIST_EACH (node, &leaving->conn->watchers) {
        struct epoll_item *item = epoll_item_of(node);

        if (item && item->managed && item->set == leaving->set)
            add_doorbell(item);
    }
}

void epoll_item_free(struct epoll_item *item)
{
    struct epoll_set *set = item->set;

    release_holds(item);
    /* Some loops keep a socket in the set only while they wait for it. */
    if (set->seen.wait)
        hidden_note_set_left(item->conn);
    lock_take(&set->lock);
    list_remove(&item->conn->watchers, &item->watcher.node);
    list_remove(&set->members, &item->member);
    if (item->managed) {
        unmanage(item);
        pass_doorbell_on(item);
    }
    item->conn = NULL;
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

static void on_engaged(struct epoll_item *item)
{
    struct conn *conn = item->conn;
    const bool can_wait = must_wait(item);

    if (item->managed) {
        lock_take(&item->set->lock);
        add_doorbell(item);
        lock_release(&item->set->lock);
        return;
    }
    if (!can_wait && !item->fd_closed && epoll_item_manage(item))
        return;
    release_holds(item);
    item->holds_reader = true;
    item->holds_writer = !can_wait;
    conn->raw_readers++;
    conn->raw_writers += !can_wait;
    if (!can_wait)
        conn_hand_back(conn, item->fd_closed ? REASON_ESCAPE : REASON_RESOURCES);
}

static void on_closed(struct epoll_item *item)
{
    const struct conn *conn = item->conn;

    /* The library may keep the socket open for a while, and the kernel would keep the item. */
    if (!item->managed && conn->phase == PHASE_ENGAGED)
        epoll_item_tell_kernel(item, EPOLL_CTL_DEL);
    epoll_item_free(item);
}

static void notice(struct watcher *watcher, enum change change, int fd)
{
    struct epoll_item *item = CONTAINER_OF(watcher, struct epoll_item, watcher);
    const bool kernel_answers = change == CHANGE_DISENGAGED || change == CHANGE_UNHEARD;

    if (item->dormant && change != CHANGE_WAKE) {
        epoll_item_free(item);
    } else if (change == CHANGE_ENGAGED) {
        on_engaged(item);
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
        if (change == CHANGE_LINK_ENDING)
            remove_doorbell(item);
        epoll_set_heat(item->set, item);
        lock_release(&item->set->lock);
    }
}

struct epoll_item *epoll_item_make(struct conn *conn, struct epoll_set *set, int fd,
                                   const struct epoll_event *event)
{
    struct epoll_item *item = pool_take(&pool);
    const size_t rest = offsetof(struct epoll_item, set);

    if (!item)
        return NULL;
    lock_take(&set->lock);
    memset((char *)item + rest, 0, sizeof *item - rest);
    item->watcher = (struct watcher){
        .notice = notice, .wants_input = event->events & EPOLLIN, .seen = &set->seen};
    item->set = set;
    item->event = *event;
    item->fd = fd;
    item->doorbell = -1;
    item->conn = conn;
    list_append(&set->members, &item->member);
    list_append(&conn->watchers, &item->watcher.node);
    lock_release(&set->lock);
    return item;
}

static bool is_member(const struct conn *conn, const struct epoll_set *set)
{
    LIST_EACH (node, &conn->watchers) {
        if (epoll_item_of(node) && epoll_item_of(node)->set == set && !epoll_item_of(node)->dormant)
            return true;
    }
    return false;
}

static void adopt(struct conn *conn, void *set)
{
    while (conn->foreign && is_member(conn, set))
        share_claim(conn, REASON_FORK);
    /* The parent may have taken the item out of the kernel's set, and then closed the socket. */
    LIST_EACH (node, &conn->watchers) {
        struct epoll_item *item = epoll_item_of(node);

        if (item && item->set == set && !item->managed && !item->fd_closed && !item->disabled &&
            conn->share)
            epoll_item_tell_kernel(item, EPOLL_CTL_ADD);
    }
}

void epoll_adopt_inherited(struct epoll_set *set)
{
    conn_for_each(adopt, set);
    set->inherited = false;
}

static void inherit(struct conn *conn, void *unused)
{
    (void)unused;
    LIST_EACH (node, &conn->watchers) {
        struct epoll_item *item = epoll_item_of(node);

        item->heat = (struct list_node){0};
        item->managed = item->holds_reader = item->holds_writer = false;
        item->doorbell = -1;
    }
}

void epoll_items_after_fork(void)
{
    pool_after_fork(&pool);
    conn_for_each_locked(inherit, NULL);
}
