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

#define MELLANOX 0x02c9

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
uint64_t processor_time(void); /* of this thread */

/* For payload, which a real card moves at no cost to the processor. */
void card_copy(void *to, const void *from, size_t length);

static inline void *refuse(int error)
{
    errno = error;
    return NULL;
}

/* table.c */

#define TABLE_SLOTS 16384

struct table {
    uint32_t last, count;
    struct table_slot {
        uint32_t number;
        void *object;
    } slots[TABLE_SLOTS];
};

/* Gives the object's number, which has 24 bits and is not 0. */
uint32_t table_add(struct table *table, void *object);
void table_remove(struct table *table, uint32_t number);
void *table_find(const struct table *table, uint32_t number);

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
    uint64_t due, serial;
    void (*arrive)(struct packet *packet); /* must send the packet on, or discard it */
    uint32_t from, to;                     /* numbers of queue pairs or of ids */
    uint64_t index;                        /* of the work request, or the kind of message */
    int status;
    uint32_t length, capacity;
    bool solicited;
    uint32_t payload;       /* of the whole request */
    uint32_t offset, piece; /* the bytes that are on the move */
    bool is_write;
    bool is_partial; /* a piece of a Write, and not the last */
    uint32_t key;
    uint64_t address;
    uint8_t *bytes;
};

struct packet *packet_new(const void *bytes, uint32_t length);
void packet_discard(struct packet *packet);

static inline struct packet *packet_of(struct list_node *node)
{
    return node ? CONTAINER_OF(node, struct packet, node) : NULL;
}

/* Removes the first, if there is one. */
struct packet *packet_take(struct list *packets);

/* When a packet that leaves now would arrive, if it may not pass one due at `after`. */
uint64_t wire_time(uint64_t after);

/* The same for one that has the whole cable before it, which it entered when it was last due. */
uint64_t wire_crossing(const struct packet *packet, uint64_t after);
void wire_send(struct packet *packet, uint64_t due, void (*arrive)(struct packet *packet));
void wire_advance(void);
bool wire_carries(const struct ibv_context *from);

/* port.c */

struct queue_pair;

bool port_is_limited(void);
void port_update_rate(void);

/* On a limited link, calls `sent` once the packet's piece has had its turn. */
void port_send(const struct queue_pair *from, struct packet *packet,
               void (*sent)(struct packet *packet));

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

#define KEY_TAG_BITS 8
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

/* What a key opens: a region, or a window on one. */
struct grant {
    struct list_node node;
    struct ibv_pd *pd;
    uint32_t key;
    unsigned access;
    uint64_t address, length;
    struct grant *region;          /* itself, or the one that a window is bound to */
    struct queue_pair *queue_pair; /* that has bound a window */
    unsigned windows;              /* that are bound to a region */
    uint64_t serial;
    bool is_stale; /* a region's pages are no longer the program's */
};

static inline bool grant_is_region(const struct grant *grant)
{
    return grant->region == grant;
}

/* Gives it a key. */
void grant_add(struct grant *grant, struct ibv_pd *pd);
void grant_remove(struct grant *grant);
struct grant *grant_find(uint32_t key);

bool memory_pin(size_t bytes);
void memory_unpin(size_t bytes);
void domain_count_user(struct ibv_pd *pd, int change);
bool memory_allows(const struct ibv_pd *pd, uint32_t key, uint64_t address, size_t length,
                   unsigned access);

/* Whether the card may reorder two Writes that meet: in their bytes, or in their region. */
bool memory_reorders(const struct ibv_sge *first, const struct ibv_sge *second);

/* window.c */

struct ibv_mw *window_allocate(struct ibv_pd *pd, enum ibv_mw_type type);
int window_free(struct ibv_mw *ibv);
struct packet *window_prepare_bind(const struct queue_pair *qp, const struct ibv_send_wr *wr);
void window_bind(struct queue_pair *qp, const struct packet *packet);
void window_invalidate(const struct queue_pair *qp, uint32_t key);

static inline bool opcode_is_local(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV;
}

/* completion.c */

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
    unsigned windows;
    unsigned unacknowledged_events;

    uint32_t peer;
    unsigned access;
    enum ibv_mtu path_mtu;
    uint8_t traffic_class;
    uint8_t reads_out_limit, reads_in_limit;
    uint64_t patience; /* how long a lost packet is retried */
    bool must_hear_first;
    bool unestablished;
    bool excused;
    bool timing_out;
    bool has_lost;
    bool is_severed; /* by a failover */

    /* Send slots pass these marks in turn. */
    struct send_request *sends;
    uint64_t posted, started, completed, freed;
    uint64_t ration; /* the most that `completed` may become */
    unsigned reads_out;
    uint64_t last_departure, last_sent, last_arrival, last_read, last_answer;
    uint64_t in_flight; /* bytes */

    /* Packets that wait for the one that is at the port, and Reads for the one being served. */
    struct list outgoing, unserved;
    bool is_at_port, is_being_served;

    struct receive_request *receives;
    uint64_t receives_posted, receives_used;
};

struct queue_pair *queue_pair_find(uint32_t number);
void queue_pair_fail(struct queue_pair *qp, enum ibv_wc_status status);
bool queue_pair_kill_all(void); /* false if none was connected */
void queue_pair_strand_losers(void);
void queue_pair_sever_all(unsigned device);

/* Completes that request, as soon as those before it have. */
void queue_pair_finish(struct queue_pair *qp, uint64_t index);

static inline struct send_request *queue_pair_request(const struct queue_pair *qp, uint64_t index)
{
    return &qp->sends[index % qp->cap.max_send_wr];
}

static inline uint32_t mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

static inline size_t power_of_two_above(size_t least)
{
    size_t power = 1;

    while (power < least)
        power *= 2;
    return power;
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
void cm_change_address(unsigned device);
void cm_disconnected(uint32_t queue_pair);
bool cm_is_shaking_hands(uint32_t queue_pair);
