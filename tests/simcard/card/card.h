/* What the parts of the simulated card share. One lock guards all of it. */
#pragma once

#include "base/clock.h"
#include "base/list.h"
#include "tests/simcard/chance.h"

#pragma GCC visibility push(default)
#include "tests/simcard/simcard.h"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#pragma GCC visibility pop

#include <errno.h>
#include <pthread.h>
#include <sys/param.h>

#define DEVICE_COUNT 2
#define MAX_QUEUE_DEPTH 8192
#define MAX_COMPLETIONS 32767
#define MAX_SEND_PIECES 3
#define PAGE 4096

/* card.c */

struct card {
    pthread_mutex_t lock;
    struct simcard_settings settings;
    struct simcard_counters counters;
    struct chance chance;
    void (*tap)(struct simcard_message *message);
};

extern struct card card;

int card_enter(void);
void card_leave(const int *unused);

/* Holds the lock to the end of the block. The outermost leaving also moves the wire on. */
#define INSIDE_CARD const int inside __attribute__((cleanup(card_leave), unused)) = card_enter()

/* Lets go of the lock for a moment, in a call that blocks. */
void card_nap(void);

static inline bool has_quirk(enum simcard_quirk quirk)
{
    return card.settings.quirks & quirk;
}

_Noreturn void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))

void *allocate(size_t size);

static inline void *refuse(int error)
{
    errno = error;
    return NULL;
}

/* mailbox.c: a queue of events, and a descriptor that is readable while it holds any. */

struct mailbox {
    struct list events;
    int bell; /* the card's copy of the descriptor, since the user may move theirs */
    bool broken;
};

/* Gives the user's descriptor, or -1. */
int mailbox_open(struct mailbox *mailbox);
void mailbox_close(struct mailbox *mailbox);
void mailbox_put(struct mailbox *mailbox, struct list_node *event);
void mailbox_withdraw(struct mailbox *mailbox, struct list_node *event);

/* From now on it is always readable, and gives EIO once it is empty. */
void mailbox_break(struct mailbox *mailbox);

/* Waits, without the lock, unless `fd` is non-blocking. NULL sets errno. */
struct list_node *mailbox_take(struct mailbox *mailbox, int fd);

/* wire.c: packets in order of time, and the cuts that lose them. */

struct packet {
    struct list_node node;
    uint64_t due;
    void (*arrive)(struct packet *packet); /* must send the packet on, or discard it */
    uint32_t from, to;                     /* numbers of queue pairs or of ids */
    uint64_t index;                        /* of the work request, or the kind of message */
    int status;
    uint32_t length, capacity;
    bool solicited;
    uint8_t *bytes;
};

struct packet *packet_new(const void *bytes, uint32_t length);
void packet_discard(struct packet *packet);

/* When a packet that leaves now would arrive, if it may not pass one due at `after`. */
uint64_t wire_time(uint64_t after);
void wire_send(struct packet *packet, uint64_t due, void (*arrive)(struct packet *packet));
void wire_advance(void);
bool wire_carries(const struct ibv_context *from);

/* device.c */

bool device_is_removed(const struct ibv_context *context);
unsigned device_index(const struct ibv_context *context);
enum ibv_mtu device_mtu(const struct ibv_context *context);
void device_remove(unsigned index);

/* The context that librdmacm would keep for itself. */
struct ibv_context *device_for(const struct sockaddr *address);
void device_raise(struct ibv_qp *qp, enum ibv_event_type type);
void device_forget(struct ibv_qp *qp);

/* memory.c */

bool memory_pin(size_t bytes);
void memory_unpin(size_t bytes);
void domain_count_user(struct ibv_pd *pd, int change);
bool memory_allows(const struct ibv_pd *pd, uint32_t key, uint64_t address, size_t length,
                   unsigned access);

/* completion.c */

struct queue_pair;

/* Polling it frees the send slots of `sender`, if that is given, below `slots_done`. */
void completion_add(struct ibv_cq *cq, const struct ibv_wc *wc, struct queue_pair *sender,
                    uint64_t slots_done, bool solicited);
void completion_attach(struct ibv_cq *cq, uint32_t slots);
void completion_detach(struct ibv_cq *cq, uint32_t slots, const struct queue_pair *qp);
void completion_break_channels(void);
int completion_poll(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int completion_arm(struct ibv_cq *cq, int solicited_only);

/* queue_pair.c */

struct send_request {
    struct ibv_send_wr wr;
    struct ibv_sge pieces[MAX_SEND_PIECES];
    uint32_t length;
    struct packet *waiting; /* its packet, until it starts */
    bool finished;
};

struct receive_request {
    uint64_t id;
    struct ibv_sge piece;
};

struct queue_pair {
    struct ibv_qp ibv;
    struct list_node node;
    struct ibv_qp_cap cap;
    bool signals_all;
    size_t pinned;
    unsigned unacknowledged_events;

    uint32_t peer;
    unsigned access;
    enum ibv_mtu path_mtu;
    uint8_t reads_out_limit, reads_in_limit;
    uint64_t patience; /* how long a lost packet is retried */
    bool must_hear_first;
    bool unestablished;
    bool excused;
    bool timing_out;

    /* Send slots pass these marks in turn. */
    struct send_request *sends;
    uint64_t posted, started, completed, freed;
    unsigned reads_out;
    uint64_t last_departure, last_arrival, last_read, last_answer;

    struct receive_request *receives;
    uint64_t receives_posted, receives_used;
};

struct queue_pair *queue_pair_find(uint32_t number);
void queue_pair_fail(struct queue_pair *qp, enum ibv_wc_status status);
bool queue_pair_kill_all(void); /* false if none was connected */
void queue_pair_complete(struct queue_pair *qp);

static inline struct send_request *queue_pair_request(const struct queue_pair *qp, uint64_t index)
{
    return &qp->sends[index % qp->cap.max_send_wr];
}

static inline uint32_t mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

/* post.c */

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_receive(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* transport.c */

void transport_start(struct queue_pair *qp);

/* On iWARP, closes the connection under a queue pair that has failed or is going. */
void transport_hang_up(struct queue_pair *qp);

/* cm_id.c and cm_handshake.c */

void cm_remove_device(void);
void cm_disconnected(uint32_t queue_pair);
bool cm_is_shaking_hands(uint32_t queue_pair);
