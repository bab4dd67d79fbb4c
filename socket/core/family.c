#include "socket/core/family.h"

#include "base/os/own_fd.h"
#include "base/sys.h"
#include "socket/core/share.h"

/* Nobody ever reads the eventfd: each write is an edge for every epoll set that watches it. */
static _Atomic int bell = -1;

static struct lock lock;
static struct task task;
static size_t subscribers;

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

static void wake_if_wanted(struct socket *sock, void *unused)
{
    (void)unused;
    if (sock->holding.is_subscribed && share_wanted(sock))
        service_wake(&sock->task);
}

static void answer(struct task *self)
{
    lock_take(&lock);
    const bool is_wanted = subscribers > 0;
    if (!is_wanted) {
        service_unwatch(bell);
        service_retire(self);
    }
    lock_release(&lock);
    if (is_wanted)
        socket_for_each(wake_if_wanted, NULL);
}

bool family_subscribe(struct socket *sock)
{
    if (sock->holding.is_subscribed)
        return true;
    lock_take(&lock);
    sock->holding.is_subscribed = (subscribers > 0 && task.enrolled) ||
                                  (bell >= 0 && (task.enrolled || service_enrol(&task, answer)) &&
                                   service_watch(&task, bell, EPOLLIN | EPOLLET));
    subscribers += sock->holding.is_subscribed;
    if (!sock->holding.is_subscribed)
        service_wake(&task);
    lock_release(&lock);
    return sock->holding.is_subscribed;
}

void family_unsubscribe(struct socket *sock)
{
    if (!sock->holding.is_subscribed)
        return;
    sock->holding.is_subscribed = false;
    lock_take(&lock);
    if (--subscribers == 0)
        service_wake(&task);
    lock_release(&lock);
}

void family_after_fork(void)
{
    lock = (struct lock){0};
    task = (struct task){0};
    subscribers = 0;
}
