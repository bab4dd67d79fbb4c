/*
 * This process's own context on an RDMA device. librdmacm's would not do: it keeps one for good,
 * which a forked child would share with its parent. It lives on the service thread.
 */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "event/service.h"
#include "rdma/library.h"

/*
 * Something on a card, which hears of its troubles. It is the `qp_context` of its queue pair.
 * Its functions must not take a socket's lock, whose holder may be in card_destroy_qp().
 */
struct card_user {
    struct list_node node;

    /* The card or the queue pair is beyond use. */
    void (*broke)(struct card_user *user);

    /* A message arrived before the handshake's last step. */
    void (*heard_early)(struct card_user *user);
};

/* What puts a posted message on the wire. */
enum sender {
    SENDER_DOORBELL, /* a card whose provider is known to post with no system call */
    SENDER_HARDWARE,
    SENDER_WORKER, /* Soft-RoCE: a kernel thread */
    SENDER_CALLER, /* Soft-iWARP: the posting thread, which gets SIGPIPE on a broken link */
};

struct card {
    struct ibv_context *context;
    bool iwarp;
    enum sender sender;
    bool may_inline;
    bool has_windows; /* of type 2, or so it says */
    _Atomic bool gone;
    uint8_t read_depth;      /* RDMA Reads that may be in flight, each way */
    struct lock events_lock; /* held from fetching an event to acknowledging it */
    struct list users;
    struct ibv_cq *filler; /* see skip_bad_offset() */
    struct list_node node;
    struct task task;
};

/* Opens the device unless it is open already. NULL, with errno set, on failure. */
struct card *card_join(struct ibv_device *device, struct card_user *user);

/* The last user to leave closes the device. */
void card_leave(struct card *card, struct card_user *user);

/* From any thread. It waits until no event that names `qp` is being handled. */
void card_destroy_qp(struct card *card, struct ibv_qp *qp);

/* In a forked child: closes every context, after calling `forget` on each of its users. */
void card_after_fork(void (*forget)(struct card_user *user));
