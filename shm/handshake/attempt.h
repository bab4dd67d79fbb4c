/* A handshake on shared memory, for the files that take its steps. */
#pragma once

#include "event/service.h"
#include "shm/doorbell.h"
#include "shm/folder/door.h"
#include "shm/handshake/partner.h"
#include "shm/peer.h"
#include "shm/shm.h"

#include <errno.h>

struct handshake {
    struct task task;
    struct list_node node;
    struct handshake_request *request;
    struct shm_self self;
    uint64_t next_try; /* NEVER once a brief caller has had its try */
    uint64_t pause;
    int door;                   /* the socket that listens, or that is yet to bind */
    struct shm_door_id door_id; /* on a visit */

    /* Both are watched. They are kept apart so that a stranger never displaces a proven partner. */
    struct shm_partner partner;
    struct shm_partner candidate; /* has yet to show a token */
    uint64_t token_deadline;

    bool listening;
    struct shm_channel *offered;
    bool shuns_known_peers;
    enum reason last_error; /* what to say at the deadline */

    /* The handshake ends when one of these is set. */
    struct channel *channel;
    enum reason failure;
};

static inline uint16_t client_port(const struct handshake_request *request)
{
    return endpoint_port(shm_client_of(request));
}

static inline bool has_ended(const struct handshake *handshake)
{
    return handshake->channel || handshake->failure;
}

static inline void hang_up_on(struct shm_partner *partner)
{
    if (partner->fd >= 0)
        service_unwatch(partner->fd);
    shm_doorbell_close(partner->fd);
    partner->fd = -1;
}

static inline enum reason blame(const struct handshake *handshake, enum detail detail)
{
    handshake->request->detail = detail;
    return detail_reason(detail);
}

static inline enum reason blame_call(const struct handshake *handshake, enum detail refused)
{
    return blame(handshake, detail_of_error(errno, refused));
}

/* After a send that failed. */
static inline void blame_sending(struct handshake *handshake)
{
    if (errno != EPIPE && errno != ECONNRESET)
        handshake->last_error = blame_call(handshake, DETAIL_NOT_SENT);
}
