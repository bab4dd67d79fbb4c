/*
 * A reliable queue pair with a protection domain, completion queue and channel of its own. Opening,
 * connecting and closing are for the service thread; the rest is for one thread at a time, and is
 * no cancellation point.
 */
#pragma once

#include "rdma/card.h"
#include "rdma/cm.h"

#include <pthread.h>

#define PAIR_SEND_SLOTS 64
#define PAIR_PIECES 3 /* of one Send */
#define PAIR_BATCH 8
#define PAIR_SIGNAL_EVERY 32
#define PAIR_INLINE_MAX 112
#define PAIR_PACKET_MAX 4096

/* What a work request was for, which a failed completion tells by its identifier alone. */
enum work {
    WORK_RECEIVE,
    WORK_SEND,
    WORK_PROBE,
    WORK_FETCH,
};

enum arming {
    ARMED_NOT,
    ARMED_SOLICITED,
    ARMED_ALL,
};

/* Who may do what with registered memory. */
enum access {
    ACCESS_PRIVATE, /* Sends and receives */
    ACCESS_SOURCE,  /* the peer's Reads; the memory may be read-only */
    ACCESS_SINK,    /* our Reads */
    ACCESS_PROBE,   /* both ends' Reads */
};

struct pair {
    struct ibv_qp *qp; /* NULL after pair_destroy_queues() */
    struct ibv_cq *cq;
    uint16_t posted;    /* send requests, counted modulo 2^16 */
    uint16_t signalled; /* `posted` after the latest one that will report */
    uint16_t completed; /* and after the latest one that has */
    uint16_t batched;
    size_t inline_limit;
    uint16_t packet_size; /* RoCE's largest payload; 0 where the transport finds its own */
    bool arms_for_all;    /* never for solicited messages alone */
    enum arming armed;
    uint8_t doubtful_drains;
    bool iwarp;
    uint8_t sender; /* enum sender */
    bool faulty;    /* a call failed */
    unsigned unacknowledged_events;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct card *card;
    struct card_user user; /* the owner sets its functions */
    struct ibv_send_wr quiet_send;
    struct ibv_send_wr quiet_inline_send;
    struct ibv_sge quiet_pieces[2];
    struct ibv_send_wr batch[PAIR_BATCH];
    struct ibv_sge pieces[PAIR_BATCH][PAIR_PIECES];
};

/* Leaves it ready for receives, on the device of `cm`. Call pair_close() whatever the result. */
enum reason pair_open(struct pair *pair, const struct cm_id *cm, unsigned receives);

/* Before pair_connect(): keep RoCE's packets to an IP MTU, unless that is 0, or to a payload. */
void pair_fit_mtu(struct pair *pair, uint32_t mtu);
void pair_limit_packets(struct pair *pair, size_t payload);

/* Makes it ready to send, from what the handshake on `cm` has settled. */
bool pair_connect(struct pair *pair, const struct cm_id *cm, uint8_t read_depth);

/* Fails all work, present and future. What had completed can still be polled. */
void pair_break(struct pair *pair);

/* After this the card touches none of the memory that work requests had named. */
void pair_destroy_queues(struct pair *pair);

/* All memory must have been deregistered. */
void pair_close(struct pair *pair);

/* In a forked child: lets go of every pair of the parent's. */
void pair_after_fork(void);

/* NULL, with errno set, on failure. */
struct ibv_mr *pair_register(struct pair *pair, void *base, size_t length, enum access access);

/* Does nothing for NULL. */
void pair_deregister(struct ibv_mr *region);

/* Why a call that pins memory has failed, by errno and the limit on locked memory. */
enum reason pair_pinning_reason(void);

void pair_arm(struct pair *pair, enum arming arming);

/* Empties the channel. True if it held an event, or has failed. */
bool pair_drain(struct pair *pair);

/* Sets the key of the quiet Sends' pieces. */
void pair_prepare_quiet_send(struct pair *pair, uint32_t key);

/* Posts the batch. */
void pair_ring(struct pair *pair);

/* Adds a signalled RDMA Read to the batch. Needs a free slot. */
void pair_add_read(struct pair *pair, struct ibv_sge to, uint64_t from, uint32_t key,
                   enum work work, uint32_t cookie);

static inline uint64_t work_id(enum work work, uint16_t number, uint32_t cookie)
{
    return (uint64_t)cookie << 32 | (uint64_t)number << 16 | work;
}

static inline enum work work_kind(uint64_t id)
{
    return (enum work)(id & 3);
}

static inline uint16_t work_number(uint64_t id)
{
    return (uint16_t)(id >> 16);
}

static inline uint32_t work_cookie(uint64_t id)
{
    return (uint32_t)(id >> 32);
}

/* Cards free a slot only once a later completion has been polled. */
static inline bool pair_has_slot(const struct pair *pair)
{
    return (uint16_t)(pair->posted - pair->completed) < PAIR_SEND_SLOTS;
}

/* The slot of the next request. Memory that is kept by slot may be reused when its slot is. */
static inline unsigned pair_next_slot(const struct pair *pair)
{
    return pair->posted % PAIR_SEND_SLOTS;
}

static inline bool pair_awaits_completion(const struct pair *pair)
{
    return pair->signalled != pair->completed;
}

/* On iWARP a Send can complete before an earlier Read. */
static inline void pair_note_completion(struct pair *pair, uint64_t id)
{
    if ((int16_t)(work_number(id) - pair->completed) > 0)
        pair->completed = work_number(id);
}

/* Where to describe the next Send's pieces, before pair_add_send(). */
static inline struct ibv_sge *pair_next_pieces(struct pair *pair)
{
    if (UNLIKELY(pair->batched == PAIR_BATCH))
        pair_ring(pair);
    return pair->pieces[pair->batched];
}

/* No iWARP peer arms for such messages alone, and Chelsio's provider fails on receiving one. */
static inline unsigned pair_solicitation(const struct pair *pair)
{
    return pair->iwarp ? 0 : IBV_SEND_SOLICITED;
}

/*
 * Adds a Send of `length` bytes in `count` pieces to the batch. Needs a free slot. Only a single
 * piece goes inline, since Broadcom's and Intel's older providers garble more. Even that must be
 * registered and kept until its slot is free, since MANA's ignores the flag.
 */
static inline void pair_add_send(struct pair *pair, int count, size_t length, unsigned flags,
                                 uint32_t cookie)
{
    struct ibv_send_wr *const request = &pair->batch[pair->batched++];

    pair->posted++;
    if ((uint16_t)(pair->posted - pair->signalled) >= PAIR_SIGNAL_EVERY)
        flags |= IBV_SEND_SIGNALED;
    if (flags & IBV_SEND_SIGNALED)
        pair->signalled = pair->posted;
    request->wr_id = work_id(WORK_SEND, pair->posted, cookie);
    request->opcode = IBV_WR_SEND;
    request->num_sge = count;
    request->send_flags =
        count == 1 && length <= pair->inline_limit ? flags | IBV_SEND_INLINE : flags;
}

/* How many Sends can go before one has to be signalled. */
static inline unsigned pair_quiet_slots(const struct pair *pair)
{
    return (unsigned)min_size(PAIR_SEND_SLOTS - (uint16_t)(pair->posted - pair->completed),
                              PAIR_SIGNAL_EVERY - 1 - (uint16_t)(pair->posted - pair->signalled));
}

/* Each of these two gives an unsignalled request that must be posted next. Needs a quiet slot. */
static inline struct ibv_send_wr *pair_quiet_inline_send(struct pair *pair, const void *message,
                                                         size_t length)
{
    pair->posted++;
    pair->quiet_pieces[0].addr = (uintptr_t)message;
    pair->quiet_pieces[0].length = (uint32_t)length;
    return &pair->quiet_inline_send;
}

static inline struct ibv_send_wr *pair_quiet_send(struct pair *pair, const void *header,
                                                  size_t header_size, const void *body, size_t size)
{
    pair_quiet_inline_send(pair, header, header_size);
    pair->quiet_pieces[1].addr = (uintptr_t)body;
    pair->quiet_pieces[1].length = (uint32_t)size;
    return &pair->quiet_send;
}

/* The soft devices' doorbells are cancellation points. */
static inline bool pair_post_plainly(struct pair *pair, struct ibv_send_wr *requests)
{
    struct ibv_send_wr *refused;
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);

    const int error = ibv_post_send(pair->qp, requests, &refused);

    pthread_setcancelstate(state, NULL);
    return error == 0;
}

bool pair_post_to_software(struct pair *pair, struct ibv_send_wr *requests);

static inline bool pair_post(struct pair *pair, struct ibv_send_wr *requests)
{
    return LIKELY(pair->sender == SENDER_HARDWARE) ? pair_post_plainly(pair, requests)
                                                   : pair_post_to_software(pair, requests);
}

/* Has the latest request in the batch report its completion. */
static inline void pair_signal_last(struct pair *pair)
{
    pair->batch[pair->batched - 1].send_flags |= IBV_SEND_SIGNALED;
    pair->signalled = pair->posted;
}

static inline void pair_post_receive(struct pair *pair, struct ibv_recv_wr *request)
{
    struct ibv_recv_wr *refused;

    if (UNLIKELY(!pair->qp || ibv_post_recv(pair->qp, request, &refused) != 0))
        pair->faulty = true;
}

static inline int pair_poll(struct pair *pair, struct ibv_wc *completions, int capacity)
{
    const int count = ibv_poll_cq(pair->cq, capacity, completions);

    if (LIKELY(count >= 0))
        return count;
    pair->faulty = true;
    return 0;
}
