/* Completion queues and their channels. */
#include "tests/simcard/card/card.h"

#include <stdlib.h>
#include <unistd.h>

#define PINNED_PER_ENTRY 64

enum arming {
    UNARMED,
    ARMED_FOR_SOLICITED,
    ARMED,
};

struct channel {
    struct ibv_comp_channel ibv;
    struct list_node node;
    struct mailbox events;
};

struct entry {
    struct ibv_wc wc;
    struct queue_pair *sender;
    uint64_t slots_done;
    bool solicited;
};

struct completion_queue {
    struct ibv_cq ibv;
    struct entry *entries;
    uint64_t added, polled;
    uint32_t slots; /* of all the queues that complete here */
    enum arming arming;
    unsigned unacknowledged_events;
    size_t pinned;
};

struct wake_up {
    struct list_node node;
    struct completion_queue *queue;
};

static struct list channels;

static struct completion_queue *queue_of(struct ibv_cq *cq)
{
    return CONTAINER_OF(cq, struct completion_queue, ibv);
}

static struct mailbox *mailbox_of(struct ibv_comp_channel *channel)
{
    return &CONTAINER_OF(channel, struct channel, ibv)->events;
}

static struct entry *entry_at(const struct completion_queue *queue, uint64_t index)
{
    return &queue->entries[index % (uint64_t)queue->ibv.cqe];
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    INSIDE_CARD;

    if (device_is_removed(context))
        return refuse(EIO);

    struct channel *const channel = allocate(sizeof *channel);

    channel->ibv.context = context;
    channel->ibv.fd = mailbox_open(&channel->events);
    if (channel->ibv.fd < 0) {
        free(channel);
        return refuse(EMFILE);
    }
    list_append(&channels, &channel->node);
    return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
    struct channel *const channel = CONTAINER_OF(ibv, struct channel, ibv);

    close(ibv->fd);

    INSIDE_CARD;

    REQUIRE(ibv->refcnt == 0, "a completion channel was destroyed before its queue");
    mailbox_close(&channel->events);
    list_remove(&channels, &channel->node);
    free(channel);
    return 0;
}

void completion_break_channels(void)
{
    LIST_EACH (node, &channels) {
        struct channel *const channel = CONTAINER_OF(node, struct channel, node);

        if (device_is_removed(channel->ibv.context))
            mailbox_break(&channel->events);
    }
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *cq_context,
                             struct ibv_comp_channel *channel, int vector)
{
    INSIDE_CARD;

    REQUIRE(size > 0 && size <= MAX_COMPLETIONS, "a CQ of %d entries", size);
    REQUIRE(vector >= 0 && vector < context->num_comp_vectors, "there is no completion vector %d",
            vector);

    const size_t ring = roundup(power_of_two_above((size_t)size + 1) * PINNED_PER_ENTRY, PAGE);
    const size_t pinned = card.settings.pins_queues ? ring : 0;

    if (device_is_removed(context))
        return refuse(EIO);
    if (!memory_pin(pinned))
        return refuse(ENOMEM);

    struct completion_queue *const queue = allocate(sizeof *queue);

    queue->ibv = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = size};
    queue->entries = allocate(size * sizeof *queue->entries);
    queue->pinned = pinned;
    if (channel)
        channel->refcnt++;
    card.counters.vectors_used |= 1U << vector;
    card.counters.completion_queues++;
    return &queue->ibv;
}

static void leave_channel(struct completion_queue *queue)
{
    struct mailbox *const mailbox = mailbox_of(queue->ibv.channel);

    LIST_EACH (node, &mailbox->events) {
        struct wake_up *const wake_up = CONTAINER_OF(node, struct wake_up, node);

        if (wake_up->queue == queue) {
            mailbox_withdraw(mailbox, node);
            free(wake_up);
        }
    }
    queue->ibv.channel->refcnt--;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    INSIDE_CARD;
    struct completion_queue *const queue = queue_of(cq);
    const int result = device_is_removed(cq->context) ? EIO : 0;

    REQUIRE(queue->slots == 0, "a CQ was destroyed before its queue pair");
    REQUIRE(queue->unacknowledged_events == 0, "destroying a CQ hangs until its events are acked");
    if (cq->channel)
        leave_channel(queue);
    memory_unpin(queue->pinned);
    card.counters.completion_queues--;
    free(queue->entries);
    free(queue);
    return result;
}

void completion_attach(struct ibv_cq *cq, uint32_t slots)
{
    queue_of(cq)->slots += slots;
    REQUIRE(queue_of(cq)->slots <= (uint32_t)cq->cqe,
            "a CQ of %d entries serves %u slots, all of which complete in a flush", cq->cqe,
            queue_of(cq)->slots);
}

void completion_detach(struct ibv_cq *cq, uint32_t slots, const struct queue_pair *qp)
{
    struct completion_queue *const queue = queue_of(cq);
    uint64_t kept = queue->polled;

    queue->slots -= slots;
    for (uint64_t i = queue->polled; i < queue->added; i++) {
        struct entry entry = *entry_at(queue, i);

        if (entry.sender == qp)
            entry.sender = NULL;
        if (entry.wc.qp_num != qp->ibv.qp_num || !card.settings.purges_completions)
            *entry_at(queue, kept++) = entry;
    }
    queue->added = kept;
}

static void wake(struct completion_queue *queue)
{
    struct wake_up *const wake_up = allocate(sizeof *wake_up);

    queue->arming = UNARMED;
    wake_up->queue = queue;
    card.counters.wake_ups++;
    mailbox_put(mailbox_of(queue->ibv.channel), &wake_up->node);
}

void completion_add(struct ibv_cq *cq, const struct ibv_wc *wc, struct queue_pair *sender,
                    uint64_t slots_done, bool solicited)
{
    struct completion_queue *const queue = queue_of(cq);

    if (device_is_removed(cq->context))
        return;
    REQUIRE(queue->added - queue->polled < (uint64_t)cq->cqe, "a CQ of %d overran", cq->cqe);
    *entry_at(queue, queue->added++) = (struct entry){*wc, sender, slots_done, solicited};
    if (queue->arming == ARMED ||
        (queue->arming == ARMED_FOR_SOLICITED && (solicited || wc->status != IBV_WC_SUCCESS)))
        wake(queue);
}

int completion_poll(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
    INSIDE_CARD;
    struct completion_queue *const queue = queue_of(cq);
    int taken = 0;

    card.counters.polls++;
    while (taken < count && queue->polled < queue->added) {
        const struct entry *const entry = entry_at(queue, queue->polled++);

        if (entry->solicited && has_quirk(SIMCARD_CHOKES_ON_SOLICITED))
            return -EINVAL;
        wc[taken++] = entry->wc;
        if (entry->sender)
            entry->sender->freed = entry->slots_done;
    }
    return taken;
}

int completion_arm(struct ibv_cq *cq, int solicited_only)
{
    INSIDE_CARD;
    struct completion_queue *const queue = queue_of(cq);
    const enum arming wanted = solicited_only ? ARMED_FOR_SOLICITED : ARMED;

    REQUIRE(cq->channel, "a CQ with no channel was armed");
    if (solicited_only && has_quirk(SIMCARD_ARMS_FOR_ALL_ONLY))
        return -EOPNOTSUPP;
    card.counters.arms++;
    queue->arming = MAX(queue->arming, wanted);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    INSIDE_CARD;
    struct list_node *const node = mailbox_take(mailbox_of(channel), channel->fd);

    if (!node)
        return -1;

    struct wake_up *const wake_up = CONTAINER_OF(node, struct wake_up, node);

    wake_up->queue->unacknowledged_events++;
    *cq = &wake_up->queue->ibv;
    *cq_context = (*cq)->cq_context;
    free(wake_up);
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    INSIDE_CARD;

    REQUIRE(count <= queue_of(cq)->unacknowledged_events, "more CQ events acked than taken");
    queue_of(cq)->unacknowledged_events -= count;
}
