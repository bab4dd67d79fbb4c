#include "stream/family.h"

#include "base/own_fd.h"
#include "base/sys.h"
#include "stream/share.h"

/* Nobody ever reads the eventfd: each write is an edge for every epoll set that watches it. */
static _Atomic int bell = -1;

static struct lock lock;
static struct task task;
static size_t heeders;

bool family_open(void)
{
    if (bell < 0)
        bell = own_fd_adopt(sys_eventfd());
    return bell >= 0;
}

void family_close(void)
{
    lock_take(&lock);
    if (!task.enrolled)
        own_fd_close(atomic_exchange(&bell, -1));
    lock_release(&lock);
}

void family_ring(void)
{
    sys_eventfd_ring(bell);
}

static void wake_if_wanted(struct conn *conn, void *unused)
{
    (void)unused;
    if (conn->heeds_share && share_wanted(conn))
        service_wake(&conn->task);
}

static void answer(struct task *self)
{
    lock_take(&lock);
    const bool heeded = heeders > 0;
    if (!heeded) {
        service_unwatch(bell);
        service_retire(self);
    }
    lock_release(&lock);
    if (heeded)
        conn_for_each(wake_if_wanted, NULL);
}

bool family_heed(void)
{
    lock_take(&lock);
    const bool heeds =
        (heeders > 0 && task.enrolled) || ((task.enrolled || service_enrol(&task, answer)) &&
                                           service_watch(&task, bell, EPOLLIN | EPOLLET));
    heeders += heeds;
    if (!heeds)
        service_wake(&task);
    lock_release(&lock);
    return heeds;
}

void family_ignore(void)
{
    lock_take(&lock);
    if (--heeders == 0)
        service_wake(&task);
    lock_release(&lock);
}

void family_after_fork(void)
{
    lock = (struct lock){0};
    task = (struct task){0};
    heeders = 0;
}
