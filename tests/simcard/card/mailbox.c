/* Event queues behind descriptors. */
#include "base/sys.h"
#include "tests/simcard/card/card.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

int mailbox_open(struct mailbox *mailbox)
{
    const int fd = eventfd(0, EFD_CLOEXEC);

    if (fd < 0)
        return -1;
    *mailbox = (struct mailbox){.bell = fcntl(fd, F_DUPFD_CLOEXEC, 0)};
    if (mailbox->bell >= 0)
        return fd;
    close(fd);
    errno = EMFILE;
    return -1;
}

void mailbox_close(struct mailbox *mailbox)
{
    close(mailbox->bell);
}

static void ring(const struct mailbox *mailbox)
{
    /* Only on the others can a post be a cancellation point. */
    const bool has_rung = card.settings.vendor == MELLANOX
                              ? sys_write(mailbox->bell, &(uint64_t){1}, sizeof(uint64_t)) > 0
                              : eventfd_write(mailbox->bell, 1) == 0;

    REQUIRE(has_rung, "somebody closed a descriptor of the card's");
}

void mailbox_put(struct mailbox *mailbox, struct list_node *event)
{
    list_append(&mailbox->events, event);
    ring(mailbox);
}

void mailbox_withdraw(struct mailbox *mailbox, struct list_node *event)
{
    eventfd_t rings;

    list_remove(&mailbox->events, event);
    if (!mailbox->events.first && !mailbox->broken)
        REQUIRE(eventfd_read(mailbox->bell, &rings) == 0, "somebody emptied an event descriptor");
}

void mailbox_break(struct mailbox *mailbox)
{
    mailbox->broken = true;
    ring(mailbox);
}

static bool wait_for_ring(int fd)
{
    struct pollfd readable = {.fd = fd, .events = POLLIN};
    const int flags = fcntl(fd, F_GETFL);

    REQUIRE(flags >= 0, "events were asked of a closed descriptor");
    if (flags & O_NONBLOCK) {
        errno = EAGAIN;
        return false;
    }
    card_leave(NULL);

    const int ready = poll(&readable, 1, -1);

    card_enter();
    return ready >= 0;
}

struct list_node *mailbox_take(struct mailbox *mailbox, int fd)
{
    while (!mailbox->events.first) {
        if (mailbox->broken)
            return refuse(EIO);
        if (!wait_for_ring(fd))
            return NULL;
    }

    struct list_node *const event = mailbox->events.first;

    mailbox_withdraw(mailbox, event);
    return event;
}
