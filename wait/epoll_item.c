#include "wait/epoll_item.h"

#include "base/pool.h"
#include "base/sys.h"
#include "stream/engine.h"
#include "stream/escape.h"
#include "stream/process.h"
#include "stream/readiness.h"
#include "stream/table.h"
#include "wait/one_shot.h"

#define EXCLUSIVE_ALLOWS \
    (EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE)

/* Asking about a one-shot costs time in proportion to its set. */
#define MOST_MEMBERS_TO_ASK 512

static struct pool pool = POOL_OF(struct epoll_item);

static struct epoll_item *item_of(struct list_node *node)
{
    struct watcher *watcher = CONTAINER_OF(node, struct watcher, node);

    return watcher->is_thread ? NULL : CONTAINER_OF(watcher, struct epoll_item, watcher);
}

static int tell_kernel(struct epoll_item *item, int operation)
{
    /* The kernel knows an item by its number, and one that was closed cannot be named again. */
    const int fd = item->fd_closed ? item->conn->fd : item->fd;

    return REAL(epoll_ctl)(item->set->fd, operation, fd, &item->event);
}

/* Two items of one connection in one set share a registration: a drain wakes both. */
static bool add_doorbell(struct epoll_item *item)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = item};
    const int doorbell = conn_doorbell(item->conn);

    if (doorbell < 0 || item->doorbell >= 0)
        return true;
    if (REAL(epoll_ctl)(item->set->inner, EPOLL_CTL_ADD, doorbell, &event) != 0)
        return errno == EEXIST;
    item->doorbell = doorbell;
    return true;
}

static void remove_doorbell(struct epoll_item *item)
{
    if (item->doorbell >= 0)
        REAL(epoll_ctl)(item->set->inner, EPOLL_CTL_DEL, item->doorbell, NULL);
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

static bool manage(struct epoll_item *item)
{
    struct epoll_set *set = item->set;

    lock_take(&set->lock);
    item->managed = epoll_set_add_managed(set);
    if (item->managed && !add_doorbell(item))
        unmanage(item);
    if (item->managed) {
        tell_kernel(item, EPOLL_CTL_DEL);
        set->transitions++;
        item->is_fresh = true;
        release_holds(item);
        epoll_set_heat(set, item);
    }
    lock_release(&set->lock);
    return item->managed;
}

static void give_to_kernel(struct epoll_item *item)
{
    lock_take(&item->set->lock);
    tell_kernel(item, EPOLL_CTL_ADD);
    unmanage(item);
    lock_release(&item->set->lock);
}

static void pass_doorbell_on(const struct epoll_item *leaving)
{
    LIST_EACH (node, &leaving->conn->watchers) {
        struct epoll_item *item = item_of(node);

        if (item && item->managed && item->set == leaving->set)
            add_doorbell(item);
    }
}

void epoll_item_free(struct epoll_item *item)
{
    struct epoll_set *set = item->set;

    release_holds(item);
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
    if (!can_wait && !item->fd_closed && manage(item))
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
        tell_kernel(item, EPOLL_CTL_DEL);
    epoll_item_free(item);
}

static void notice(struct watcher *watcher, enum change change, int fd)
{
    struct epoll_item *item = CONTAINER_OF(watcher, struct epoll_item, watcher);

    if (item->dormant && change != CHANGE_WAKE) {
        epoll_item_free(item);
    } else if (change == CHANGE_ENGAGED) {
        on_engaged(item);
    } else if (change == CHANGE_CLOSED) {
        on_closed(item);
    } else if (change == CHANGE_DESCRIPTOR_CLOSED) {
        item->fd_closed |= item->fd == fd;
    } else if (change == CHANGE_DISENGAGED && !item->managed) {
        release_holds(item);
    } else if (change == CHANGE_DISENGAGED && !item->disabled) {
        /* The kernel has no way to add a one-shot that has fired: see modify(). */
        give_to_kernel(item);
    } else if (item->managed && !item->dormant) {
        lock_take(&item->set->lock);
        if (change == CHANGE_LINK_ENDING)
            remove_doorbell(item);
        epoll_set_heat(item->set, item);
        lock_release(&item->set->lock);
    }
}

static struct epoll_item *find(const struct conn *conn, const struct epoll_set *set, int fd)
{
    LIST_EACH (node, &conn->watchers) {
        struct epoll_item *item = item_of(node);

        if (item && item->set == set && item->fd == fd && !item->fd_closed)
            return item;
    }
    return NULL;
}

static struct epoll_item *make(struct conn *conn, struct epoll_set *set, int fd,
                               const struct epoll_event *event)
{
    struct epoll_item *item = pool_take(&pool);
    const size_t rest = offsetof(struct epoll_item, set);

    if (!item)
        return NULL;
    lock_take(&set->lock);
    memset((char *)item + rest, 0, sizeof *item - rest);
    item->watcher = (struct watcher){.notice = notice};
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

static int result_of(int result)
{
    return result < 0 ? -errno : 0;
}

/* Returns 0, a negative errno, or -ERESTART if the connection has been given to the kernel. */
static int add(struct conn *conn, struct epoll_set *set, int fd, struct epoll_event *event)
{
    struct epoll_item *item = set ? make(conn, set, fd, event) : NULL;
    int result = -ERESTART;

    if (item && conn->phase != PHASE_ENGAGED)
        result = result_of(tell_kernel(item, EPOLL_CTL_ADD));
    else if (item && (event->events & EPOLLEXCLUSIVE) && (event->events & ~EXCLUSIVE_ALLOWS))
        result = -EINVAL;
    else if (item && manage(item))
        result = 0;
    if (item && result != 0)
        epoll_item_free(item);
    if (result == -ERESTART)
        conn_escape(conn, set ? REASON_RESOURCES : REASON_ESCAPE);
    return result;
}

static int modify(struct epoll_item *item, struct epoll_event *event)
{
    struct conn *conn = item->conn;

    if ((event->events | item->event.events) & EPOLLEXCLUSIVE)
        return -EINVAL;
    if (conn->phase == PHASE_ENGAGED && !item->managed && !item->holds_writer && !manage(item)) {
        conn_escape(conn, REASON_RESOURCES);
        return -ERESTART;
    }
    item->event = *event;
    item->disabled = false;
    item->is_fresh = true;
    if (!item->managed)
        return result_of(tell_kernel(item, EPOLL_CTL_MOD));
    if (conn->phase == PHASE_ENGAGED)
        notice(&item->watcher, CHANGE_WAKE, -1);
    else
        give_to_kernel(item);
    return 0;
}

/* Event loops delete and add a socket around each request; neither should cost a system call. */
static bool may_lie_dormant(const struct epoll_item *item)
{
    return item->managed && item->conn->steady && !(item->event.events & EPOLLEXCLUSIVE);
}

static int control(struct conn *conn, struct epoll_set *set, int operation, int fd,
                   struct epoll_event *event)
{
    struct epoll_item *item = find(conn, set, fd);
    int result = -ERESTART;

    if (item && item->dormant && operation == EPOLL_CTL_ADD && may_lie_dormant(item) &&
        !(event->events & EPOLLEXCLUSIVE)) {
        item->dormant = false;
        return modify(item, event);
    }
    if (item && item->dormant) {
        epoll_item_free(item);
        item = NULL;
    }
    if (operation == EPOLL_CTL_DEL && item && may_lie_dormant(item)) {
        item->dormant = item->disabled = true;
        return 0;
    }
    if (operation == EPOLL_CTL_ADD && item && item->managed)
        return -EEXIST;
    if (operation == EPOLL_CTL_ADD && !item && conn->phase != PHASE_PLAIN)
        return add(conn, set, fd, event);
    if (operation == EPOLL_CTL_MOD && item)
        result = modify(item, event);
    if (operation == EPOLL_CTL_DEL && item) {
        result = item->managed ? 0 : result_of(tell_kernel(item, EPOLL_CTL_DEL));
        epoll_item_free(item);
    }
    if (result != -ERESTART && !conn->steady)
        conn_advance(conn);
    return result;
}

static void nest(struct epoll_set *outer, struct epoll_set *inner)
{
    lock_take(&inner->lock);
    inner->watched = true;
    epoll_set_update_bell(inner);
    lock_release(&inner->lock);
    if (!outer)
        return;
    /* A set past the limit, or one that has left, costs no more than a needless wake-up. */
    lock_take(&outer->lock);
    size_t index = 0;
    while (index < outer->nested_count && outer->nested[index] != inner)
        index++;
    if (index == outer->nested_count && index < MOST_NESTED_SETS) {
        outer->nested[index] = inner;
        outer->nested_count++;
    }
    lock_release(&outer->lock);
}

/* For a descriptor that the library did not see made. */
static bool is_epoll_set(int fd)
{
    const int saved_errno = errno;
    const int probe = REAL(epoll_create1)(EPOLL_CLOEXEC);
    const bool is_set =
        probe < 0 || (REAL(epoll_ctl)(fd, EPOLL_CTL_DEL, probe, NULL) != 0 && errno == ENOENT);

    if (probe >= 0)
        sys_close(probe);
    errno = saved_errno;
    return is_set;
}

int epoll_control(int set_fd, int operation, int fd, struct epoll_event *event)
{
    struct epoll_set *set = epoll_set_of(set_fd);
    struct epoll_set *nested = operation == EPOLL_CTL_ADD ? epoll_set_of(fd) : NULL;

    if ((!stream_tracks(fd) && !nested) || (!event && operation != EPOLL_CTL_DEL) ||
        (!set && !is_epoll_set(set_fd)))
        return REAL(epoll_ctl)(set_fd, operation, fd, event);

    const int saved_errno = stream_enter();
    struct conn *conn = table_use(fd, REASON_FORK);
    int result = conn ? control(conn, set, operation, fd, event) : -ERESTART;

    if (conn)
        conn_unlock(conn);
    if (result == -ERESTART)
        result = result_of(REAL(epoll_ctl)(set_fd, operation, fd, event));
    if (nested && result == 0)
        nest(set, nested);
    stream_leave(result < 0 ? -result : saved_errno);
    return result < 0 ? -1 : 0;
}

static bool is_member(const struct conn *conn, const struct epoll_set *set)
{
    LIST_EACH (node, &conn->watchers) {
        if (item_of(node) && item_of(node)->set == set && !item_of(node)->dormant)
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
        struct epoll_item *item = item_of(node);

        if (item && item->set == set && !item->managed && !item->fd_closed && !item->dormant &&
            conn->share)
            tell_kernel(item, EPOLL_CTL_ADD);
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
        struct epoll_item *item = item_of(node);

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
