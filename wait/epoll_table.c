#include "wait/epoll_table.h"

#include "base/os/self.h"
#include "base/pool.h"
#include "socket/call/start.h"
#include "socket/core/table.h"
#include "wait/epoll_item.h"

static struct pool pool = POOL_OF(struct epoll_set);

static void destroy(struct epoll_set *set)
{
    for (;;) {
        lock_take(&set->lock);
        struct list_node *first = set->members.first;
        struct epoll_item *item = first ? CONTAINER_OF(first, struct epoll_item, member) : NULL;
        struct socket *sock = item ? item->sock : NULL;
        lock_release(&set->lock);
        if (!item)
            break;
        socket_lock(sock);
        if (item->sock == sock && item->set == set)
            epoll_item_free(item);
        socket_unlock(sock);
    }
    set->nested_count = 0;
    pool_give(&pool, set);
}

/* Under the table's lock, which keeps fork() out. */
static void drop(int fd)
{
    struct epoll_set *set = epoll_set_of(fd);

    if (!set)
        return;
    fd_map_set(&epoll_sets, fd, NULL);
    lock_take(&set->lock);
    set->descriptors--;
    if (set->lanes.home == fd)
        set->lanes.home = set->descriptors > 0 ? fd_map_find(&epoll_sets, 0, set) : -1;
    if (set->fd == fd)
        set->fd = set->descriptors > 0 ? fd_map_find(&epoll_sets, 0, set) : -1;
    lock_release(&set->lock);
    if (set->descriptors == 0)
        destroy(set);
}

static void add(int fd)
{
    struct epoll_set *set = pool_take(&pool);

    if (!set)
        return;
    lock_take(&set->lock);
    set->fd = fd;
    set->descriptors = 1;
    set->watched = set->seen.look = set->inherited = false;
    set->seen.wait = epoll_thread_waits_in_libc;
    set->vain_looks = 0;
    lock_release(&set->lock);
    if (!fd_map_set(&epoll_sets, fd, set))
        pool_give(&pool, set);
}

void epoll_track(int fd)
{
    if (start_is_inert() || threads_is_own() || self_is_borrowed())
        return;
    signals_intercept();

    const int saved_errno = socket_enter();

    lock_take(&table_lock);
    drop(fd);
    add(fd);
    lock_release(&table_lock);
    socket_leave(saved_errno);
}

/* Makes `fd` name what `source` does, which may be nothing. */
static void repoint(int fd, int source)
{
    if ((!epoll_set_of(fd) && !epoll_set_of(source)) || self_is_borrowed())
        return;

    const int saved_errno = socket_enter();

    lock_take(&table_lock);
    drop(fd);
    struct epoll_set *set = epoll_set_of(source);
    if (set && fd_map_set(&epoll_sets, fd, set))
        set->descriptors++;
    lock_release(&table_lock);
    socket_leave(saved_errno);
}

void epoll_copied(int fd, int copy)
{
    repoint(copy, fd);
}

void epoll_forget(int fd)
{
    if (epoll_set_of(fd))
        repoint(fd, -1);
}

void epoll_forget_range(unsigned first, unsigned last)
{
    for (unsigned fd = first; fd <= last && fd < (unsigned)fd_map_end(&epoll_sets); fd++)
        epoll_forget((int)fd);
}

void epoll_after_fork(void)
{
    pool_after_fork(&pool);
    for (int fd = 0; fd < fd_map_end(&epoll_sets); fd++) {
        struct epoll_set *set = epoll_set_of(fd);

        if (!set)
            continue;
        if (set->managed > 0)
            epoll_set_close_inner(set);
        set->scan_lock = set->lock = (struct lock){0};
        set->hot = (struct list){0};
        set->lanes = (struct epoll_lanes){0};
        set->managed = 0;
        set->sleepers = 0;
        set->inherited = true;
    }
    epoll_lanes_after_fork();
    epoll_items_after_fork();
}
