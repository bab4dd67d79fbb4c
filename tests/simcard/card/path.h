/* What Sends, Writes and Reads share: the way between two queue pairs, and its failures. */
#pragma once

#include "tests/simcard/card/card.h"

/* A long message moves in pieces: small ones on a limited link, where queue pairs take turns. */
static inline uint32_t path_piece(uint32_t left)
{
    return MIN(left, port_is_limited() ? 16384U : 65536U);
}

/* Only RoCE promises not to look at the key of an empty Read or Write. */
static inline bool path_needs_key(uint32_t length)
{
    return length > 0 || card.settings.iwarp;
}

/* The queue pair of that number, if it is connected and has not failed. */
struct queue_pair *path_end(uint32_t number);

/* The sender of a packet. If it has failed or gone, so has the packet. */
struct queue_pair *path_origin(struct packet *packet);

/* The queue pair at which a packet arrives, unless it is lost. */
struct queue_pair *path_destination(const struct queue_pair *from);
bool path_carries(const struct queue_pair *from);

/* Whether a message fits the way from one RoCE queue pair to the other. */
bool path_passes(const struct queue_pair *from, const struct queue_pair *to, uint32_t length);

/* Notes that a packet has reached `qp`. */
void path_hear(struct queue_pair *qp);

/* The fates of a packet that `qp` has sent. */
void path_lose(struct queue_pair *qp, struct packet *packet);
void path_answer(struct queue_pair *qp, const struct queue_pair *peer, struct packet *packet,
                 void (*arrive)(struct packet *packet));
void path_reject(struct queue_pair *qp, struct queue_pair *peer, struct packet *packet,
                 enum ibv_wc_status status);

/* read.c */

void read_launch(struct queue_pair *qp, struct packet *packet);
