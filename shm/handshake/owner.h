/* Asks the kernel who owns a TCP socket of this network namespace. On the service thread. */
#pragma once

#include "base/endpoint.h"
#include "base/reason.h"

#include <sys/types.h>

struct shm_owner {
    uint64_t cookie; /* the kernel's number for the socket, which it never reuses */
    uint32_t inode;  /* 0 before accept() and after close(), when `user` means nothing */
    uid_t user;
};

/* The socket at `local` that is connected to `peer`. REASON_NO_PEER if there is none. */
enum reason shm_owner_find(const union endpoint *local, const union endpoint *peer,
                           struct shm_owner *owner);

/* False for the number that a user namespace shows for every user whom it does not map. */
bool shm_owner_is_one_user(uid_t user);

/* Closes the descriptor and forgets what depends on the process's namespaces. */
void shm_owner_rest(void);
