/*
 * Whether the process at the other end of a Unix connection holds the far TCP socket. It does if it
 * runs as that socket's owner, or if it shows a token: an O_PATH descriptor of the socket, on a
 * byte of its own ahead of the greeting. That byte keeps its form in every release.
 *
 * Between network namespaces an introduction takes the token's place, and shows only that it may.
 */
#pragma once

#include "shm/folder/visit.h"
#include "shm/handshake/owner.h"

struct shm_self {
    const struct handshake_request *request;
    struct shm_visit *visit; /* NULL within a namespace */
    uint64_t cookie;         /* of the near TCP socket; on a visit, the place of its notice */
    int token;               /* -1 if this process runs as that socket's owner */
};

struct shm_partner {
    int fd; /* -1 for nobody */
    struct shm_owner far;
    struct ucred process;
    bool proven;
    bool is_own_user;
    bool has_our_token;
};

/* On success the caller has to close `token`. */
enum reason shm_partner_find_self(struct shm_self *self, struct handshake_request *request);

/* REASON_NONE if whoever is connected to `fd` is proven, or could be by a token. */
enum reason shm_partner_identify(struct shm_partner *partner, int fd, const struct shm_self *self);

/* Sends the token, if there is one and the partner may have it by now. False if sending fails. */
bool shm_partner_show_token(struct shm_partner *partner, const struct shm_self *self);

/* Sets `proven` if the right token has come. REASON_NONE also if nothing has yet. */
enum reason shm_partner_take_token(struct shm_partner *partner, const struct shm_self *self);
