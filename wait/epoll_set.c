#include "wait/epoll_set.h"

#include "base/own_fd.h"
#include "base/pool.h"
#include "base/self.h"
#include "base/sys.h"
#include "stream/hidden.h"
#include "stream/process.h"
#include "stream/table.h"
#include "wait/epoll_item.h"

OFTEN_DATA struct fd_map epoll_sets;
__thread bool epoll_thread_waits_in_libc;

static struct pool pool = POOL_OF(struct epoll_set);

static void close_inner(const struct epoll_set *set)
{
    own_fd_close(set->inner);
    own_fd_close(set->bell);
}

static bool register_tag(const struct epoll_set *set, int operation)
{
    struct epoll_event tag = {.events = set->seen.look ? EPOLLIN : 0, .data.u64 = EPOLL_TAG};

    return set->descriptors == 0 || sys_epoll_ctl(set->fd, operation, set->inner, &tag) == 0;
}

void epoll_set_note_wait(struct epoll_set *set, bool may_sleep)
{
    epoll_thread_waits_in_libc |= may_sleep;
    if (UNLIKELY(!set->seen.wait) && (may_sleep || set->vain_looks >= VAIN_TRIES_OF_A_POLLER))
        set->seen.wait = true;
    if (LIKELY(set->seen.look))
        return;

    const int saved_errno = stream_enter();

    lock_take(&set->lock);
    set->seen.look = true;
    if (set->managed > 0)
        register_tag(set, EPOLL_CTL_MOD);
    lock_release(&set->lock);
    stream_leave(saved_errno);
}

bool epoll_set_add_managed(struct epoll_set *set)
{
    struct epoll_event bell = {.events = EPOLLIN, .data.ptr = NULL};

    if (set->managed == 0) {
        set->inner = own_fd_adopt(sys_epoll_create1(EPOLL_CLOEXEC));
        set->bell = own_fd_adopt(sys_eventfd());
        set->rung = false;
        if (sys_epoll_ctl(set->inner, EPOLL_CTL_ADD, set->bell, &bell) != 0 ||
            !register_tag(set, EPOLL_CTL_ADD)) {
            close_inner(set);
            return false;
        }
    }
    set->managed++;
    return true;
}

void epoll_set_remove_managed(struct epoll_set *set)
{
    if (--set->managed > 0)
        return;
    sys_epoll_ctl(set->fd, EPOLL_CTL_DEL, set->inner, NULL);
    close_inner(set);
}

void epoll_set_update_bell(struct epoll_set *set)
{
    if (set->managed == 0)
        return;

    const bool wanted = set->hot.length > 0 && (set->watched || set->sleepers > 0);

    if (!wanted && set->rung) {
        sys_eventfd_clear(set->bell);
        set->rung = false;
    } else if (wanted && !set->rung) {
        sys_eventfd_ring(set->bell);
        set->rung = true;
    }
}

void epoll_set_heat(struct epoll_set *set, struct epoll_item *item)
{
    if (!item->heat.listed)
        list_append(&set->hot, &item->heat);
    epoll_set_update_bell(set);
}

static void destroy(struct epoll_set *set)
{
    for (;;) {
        lock_take(&set->lock);
        struct list_node *first = set->members.first;
        struct epoll_item *item = first ? CONTAINER_OF(first, struct epoll_item, member) : NULL;
        struct conn *conn = item ? item->conn : NULL;
        lock_release(&set->lock);
        if (!item)
            break;
        conn_lock(conn);
        if (item->conn == conn && item->set == set)
            epoll_item_free(item);
        conn_unlock(conn);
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
    if (stream_is_inert() || service_is_this_thread() || self_is_borrowed())
        return;
    signals_intercept();

    const int saved_errno = stream_enter();

    lock_take(&table_lock);
    drop(fd);
    add(fd);
    lock_release(&table_lock);
    stream_leave(saved_errno);
}

/* Makes `fd` name what `source` does, which may be nothing. */
static void repoint(int fd, int source)
{
    if ((!epoll_set_of(fd) && !epoll_set_of(source)) || self_is_borrowed())
        return;

    const int saved_errno = stream_enter();

    lock_take(&table_lock);
    drop(fd);
    struct epoll_set *set = epoll_set_of(source);
    if (set && fd_map_set(&epoll_sets, fd, set))
        set->descriptors++;
    lock_release(&table_lock);
    stream_leave(saved_errno);
}

void epoll_copied(int fd, int copy)
{
    repoint(copy, fd);
}

OFTEN void epoll_forget(int fd)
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
            close_inner(set);
        set->scan_lock = set->lock = (struct lock){0};
        set->hot = (struct list){0};
        set->managed = 0;
        set->sleepers = 0;
        set->inherited = true;
    }
    epoll_items_after_fork();
}
