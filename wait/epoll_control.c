#include "wait/epoll_control.h"

#include "base/os/pointer.h"
#include "base/real.h"
#include "base/sys.h"
#include "socket/life/escape.h"
#include "socket/life/lookup.h"
#include "socket/shifted/drive.h"
#include "socket/shifted/readiness.h"
#include "wait/epoll_item.h"
#include "wait/epoll_scan.h"

#define EXCLUSIVE_ALLOWS \
    (EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE)

static struct epoll_item *find(const struct socket *sock, const struct epoll_set *set, int fd)
{
    LIST_EACH (node, &sock->watchers) {
        struct epoll_item *item = epoll_item_of(node);

        if (item && item->set == set && item->fd == fd && !item->fd_closed)
            return item;
    }
    return NULL;
}

static int result_of(int result)
{
    return result < 0 ? -errno : 0;
}

/* Returns 0, a negative errno, or -ERESTART if the connection has been given to the kernel. */
static int add(struct socket *sock, struct epoll_set *set, int fd, struct epoll_event *event)
{
    struct epoll_item *item = set ? epoll_item_make(sock, set, fd, event) : NULL;
    int result = -ERESTART;

    if (item && sock->phase != PHASE_SHIFTED)
        result = result_of(epoll_item_tell_kernel(item, EPOLL_CTL_ADD));
    else if (item && epoll_item_manage(item))
        result = 0;
    if (item && result != 0)
        epoll_item_free(item);
    if (result == -ERESTART)
        escape_socket(sock, set ? DETAIL_NO_WATCH : DETAIL_UNKNOWN_SET);
    return result;
}

static int modify(struct epoll_item *item, struct epoll_event *event)
{
    struct socket *sock = item->sock;

    if ((event->events | item->event.events) & EPOLLEXCLUSIVE)
        return -EINVAL;
    if (sock->phase == PHASE_SHIFTED && !item->managed && !item->holds_writer &&
        !epoll_item_manage(item)) {
        escape_socket(sock, DETAIL_NO_WATCH);
        return -ERESTART;
    }
    item->event = *event;
    item->watcher.interest = event->events;
    item->disabled = false;
    item->is_fresh = true;
    if (!item->managed)
        return result_of(epoll_item_assert(item, EPOLL_CTL_MOD));
    if (sock->phase == PHASE_SHIFTED)
        epoll_scan_renew(item);
    else
        epoll_item_give_to_kernel(item);
    return 0;
}

/* Event loops delete and add a socket around each request; neither should cost a system call. */
static bool may_lie_dormant(const struct epoll_item *item)
{
    return item->managed && readiness_is_steady(item->sock) && item->set->seen.look &&
           !(item->event.events & EPOLLEXCLUSIVE);
}

static int control(struct socket *sock, struct epoll_set *set, int operation, int fd,
                   struct epoll_event *event)
{
    struct epoll_item *item = find(sock, set, fd);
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
        item->watcher.interest = 0;
        return 0;
    }
    if (operation == EPOLL_CTL_ADD && item && item->managed)
        return -EEXIST;
    if (operation == EPOLL_CTL_ADD && !item && sock->phase != PHASE_KERNEL_ONLY)
        return add(sock, set, fd, event);
    if (operation == EPOLL_CTL_MOD && item)
        result = modify(item, event);
    if (operation == EPOLL_CTL_DEL && item) {
        result = item->managed ? 0 : result_of(epoll_item_assert(item, EPOLL_CTL_DEL));
        epoll_item_free(item);
    }
    if (result != -ERESTART && !readiness_is_steady(sock))
        drive_advance(sock);
    return result;
}

static void nest(struct epoll_set *outer, struct epoll_set *inner)
{
    if (!outer || outer->seen.wait)
        epoll_set_note_wait(inner, true);
    epoll_set_note_watcher(inner);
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
    const int probe = sys_epoll_create1(EPOLL_CLOEXEC);
    const bool is_set =
        probe < 0 || (sys_epoll_ctl(fd, EPOLL_CTL_DEL, probe, NULL) != 0 && errno == ENOENT);

    if (probe >= 0)
        sys_close(probe);
    errno = saved_errno;
    return is_set;
}

static bool is_refused(const struct epoll_event *event)
{
    return !pointer_is_readable(event) ||
           ((event->events & EPOLLEXCLUSIVE) && (event->events & ~EXCLUSIVE_ALLOWS));
}

int epoll_control(int set_fd, int operation, int fd, struct epoll_event *event)
{
    struct epoll_set *set = epoll_set_of(set_fd);
    struct epoll_set *nested = operation == EPOLL_CTL_ADD ? epoll_set_of(fd) : NULL;

    if ((!table_has(fd) && !nested) || (operation != EPOLL_CTL_DEL && is_refused(event)) ||
        (!set && !is_epoll_set(set_fd)))
        return REAL(epoll_ctl)(set_fd, operation, fd, event);

    const int saved_errno = socket_enter();
    struct socket *sock = lookup_use(fd, DETAIL_RELATIVE_USES);
    int result = sock ? control(sock, set, operation, fd, event) : -ERESTART;

    if (sock)
        socket_unlock(sock);
    if (result == -ERESTART)
        result = result_of(REAL(epoll_ctl)(set_fd, operation, fd, event));
    if (nested && result == 0)
        nest(set, nested);
    socket_leave(result < 0 ? -result : saved_errno);
    return result < 0 ? -1 : 0;
}
