#include "rdma/card.h"

#include "base/os/log.h"
#include "base/os/own_fd.h"
#include "base/sys.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define FILLER_AFTER 32
#define FILLER_ENTRIES 8192

#define MELLANOX_VENDOR 0x02c9
#define BROADCOM_VENDOR 0x14e4
#define SOFT_ROCE_VENDOR 0xffffff
#define SOFT_IWARP_VENDOR 0x626d74
#define READ_DEPTH 4

static struct list cards;

static void give_up(struct card *card)
{
    card->gone = true;
    service_unwatch(card->context->async_fd);
    LIST_EACH (node, &card->users) {
        struct card_user *const user = CONTAINER_OF(node, struct card_user, node);

        user->broke(user);
    }
}

static void dispatch(struct card *card, const struct ibv_async_event *event)
{
    struct card_user *user;

    switch (event->event_type) {
    case IBV_EVENT_DEVICE_FATAL:
        give_up(card);
        break;
    case IBV_EVENT_COMM_EST:
        user = event->element.qp->qp_context;
        user->heard_early(user);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        user = event->element.qp->qp_context;
        user->broke(user);
        break;
    case IBV_EVENT_CQ_ERR:
        user = event->element.cq->cq_context;
        user->broke(user);
        break;
    default:
        break;
    }
}

static void take_events_locked(struct card *card)
{
    struct ibv_async_event event;

    while (!card->gone) {
        errno = 0;
        if (rdma.ibv_get_async_event(card->context, &event) != 0) {
            if (errno != EAGAIN && errno != EINTR)
                give_up(card);
            return;
        }
        dispatch(card, &event);
        rdma.ibv_ack_async_event(&event);
    }
}

static void take_events(struct task *task)
{
    struct card *const card = CONTAINER_OF(task, struct card, task);

    lock_take(&card->events_lock);
    take_events_locked(card);
    lock_release(&card->events_lock);
}

void card_destroy_qp(struct card *card, struct ibv_qp *qp)
{
    lock_take(&card->events_lock);
    rdma.ibv_destroy_qp(qp);
    lock_release(&card->events_lock);
}

static void close_card(struct card *card)
{
    const int error = errno;

    if (card->task.enrolled) {
        if (!card->gone)
            service_unwatch(card->context->async_fd);
        service_retire(&card->task);
    }
    if (card->filler)
        rdma.ibv_destroy_cq(card->filler);
    own_fd_unguard(card->context->async_fd);
    own_fd_unguard(card->context->cmd_fd);
    rdma.ibv_close_device(card->context);
    list_remove(&cards, &card->node);
    free(card);
    errno = error;
}

static enum sender sender_of(uint32_t vendor, bool iwarp)
{
    if (vendor == MELLANOX_VENDOR)
        return SENDER_DOORBELL;
    if (iwarp)
        return vendor == SOFT_IWARP_VENDOR ? SENDER_CALLER : SENDER_HARDWARE;
    return vendor == SOFT_ROCE_VENDOR ? SENDER_WORKER : SENDER_HARDWARE;
}

static bool prepare(struct card *card)
{
    struct ibv_context *const context = card->context;
    struct ibv_device_attr limits;

    if (!library_move_fd(&context->cmd_fd) || !library_move_event_fd(&context->async_fd) ||
        rdma.ibv_query_device(context, &limits) != 0)
        return false;
    card->iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
    card->sender = sender_of(limits.vendor_id, card->iwarp);
    /* Where its card has push mode, the provider of rdma-core 47 to 56 damages inline data. */
    card->may_inline = limits.vendor_id != BROADCOM_VENDOR;
    card->has_windows =
        limits.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
    card->read_depth = (uint8_t)min_size(
        READ_DEPTH, min_size((size_t)limits.max_qp_rd_atom, (size_t)limits.max_qp_init_rd_atom));
    return service_enrol(&card->task, take_events) &&
           service_watch(&card->task, context->async_fd, EPOLLIN);
}

static struct card *open_card(struct ibv_device *device)
{
    if (!library_pins_survive_fork()) {
        log_line("%s is not used: before Linux 5.12, a fork would not be safe here", device->name);
        errno = ENOTSUP;
        return NULL;
    }

    struct card *const card = calloc(1, sizeof *card);

    if (!card)
        return NULL;
    card->context = library_open_device(device);
    if (!card->context) {
        free(card);
        return NULL;
    }
    list_append(&cards, &card->node);
    if (!prepare(card)) {
        close_card(card);
        return NULL;
    }
    return card;
}

static struct card *find_card(const struct ibv_device *device)
{
    LIST_EACH (node, &cards) {
        struct card *const card = CONTAINER_OF(node, struct card, node);

        if (card->context->device == device && !card->gone)
            return card;
    }
    return NULL;
}

/*
 * Soft-iWARP's provider takes the mapping offset of page 144 for an error, and the 49th pair's
 * first queue would get it each time. So a long queue is laid across it beforehand.
 */
static void skip_bad_offset(struct card *card)
{
    if (card->sender == SENDER_CALLER && card->users.length >= FILLER_AFTER && !card->filler)
        card->filler = rdma.ibv_create_cq(card->context, FILLER_ENTRIES, NULL, NULL, 0);
}

struct card *card_join(struct ibv_device *device, struct card_user *user)
{
    struct card *card = find_card(device);

    if (!card)
        card = open_card(device);
    if (!card)
        return NULL;
    skip_bad_offset(card);
    list_append(&card->users, &user->node);
    return card;
}

void card_leave(struct card *card, struct card_user *user)
{
    list_remove(&card->users, &user->node);
    if (card->users.length == 0)
        close_card(card);
}

/* Chelsio's provider keeps a table of all queues, and reads each after an error on any. */
static void blank_if_verbs(const char *line)
{
    char *rest;

    if (!strstr(line, " /dev/infiniband/uverbs"))
        return;

    const uintptr_t start = strtoul(line, &rest, 16);
    const uintptr_t end = strtoul(rest + 1, NULL, 16);

    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    sys_mmap((void *)start, end - start, PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

/*
 * A mapping of the providers' queues or doorbells holds the device file open, and with it the
 * queue pairs of a parent that has died. Only the kernel knows where those mappings are.
 */
static void blank_queues(void)
{
    const int maps = sys_open("/proc/self/maps", O_RDONLY, 0);
    char text[1024];
    char line[160];
    size_t length = 0;
    ssize_t got;

    if (maps < 0)
        return;
    while ((got = sys_read(maps, text, sizeof text)) > 0) {
        for (ssize_t i = 0; i < got; i++) {
            if (text[i] == '\n') {
                line[length] = '\0';
                length = 0;
                blank_if_verbs(line);
            } else if (length < sizeof line - 1) {
                line[length++] = text[i];
            }
        }
    }
    sys_close(maps);
}

void card_after_fork(void (*forget)(struct card_user *user))
{
    if (cards.length == 0)
        return;
    LIST_EACH (node, &cards) {
        const struct card *const card = CONTAINER_OF(node, struct card, node);

        LIST_EACH (user, &card->users)
            forget(CONTAINER_OF(user, struct card_user, node));
        own_fd_close(card->context->async_fd);
        own_fd_close(card->context->cmd_fd);
    }
    cards = (struct list){0};
    blank_queues();
    library_after_fork_with_pins();
}
