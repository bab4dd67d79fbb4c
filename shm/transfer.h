/* The state of one end of a shared-memory link, and its data path. */
#pragma once

#include "base/list.h"
#include "shm/bulk.h"
#include "shm/layout.h"
#include "shm/region.h"
#include "shm/ring.h"

struct shm_link {
    struct link link;
    struct shm_end *mine;
    struct shm_end *theirs;
    struct shm_ring out;
    struct shm_ring in;
    uint32_t window;
    uint32_t writable_backlog; /* the most unconsumed bytes at which the link is `writable` */
    uint32_t news_seen;
    uint32_t news_taken; /* SHM_NEWS_NOTE for each note taken */
    uint32_t news_told;
    bool sending_ended;
    bool corrupt; /* nothing more is believed */
    struct shm_bulk bulk;
    struct shm_region region;
    struct list_node node;
};

static inline struct shm_link *shm_of(struct link *link)
{
    return CONTAINER_OF(link, struct shm_link, link);
}

/* As in struct link_ops. */
void shm_progress(struct link *link, unsigned wants);
size_t shm_send(struct link *link, struct cursor *from);
size_t shm_receive(struct link *link, struct cursor *to, enum link_take take);
size_t shm_send_buffer(struct link *link, const char *bytes, size_t length);
size_t shm_receive_buffer(struct link *link, char *to, size_t room);

/* Brings every field of the link up to date, whatever that costs. */
void shm_take_in_everything(struct shm_link *shm);

void shm_end_sending(struct shm_link *shm);

/* The first reason stands. */
void shm_set_failure(struct shm_link *shm, enum reason reason);

/* The peer will see REASON_LINK_FAILED. */
void shm_tell_gone(struct shm_link *shm);
