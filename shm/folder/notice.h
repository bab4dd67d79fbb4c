/*
 * An end that may have its peer in another network namespace posts a notice in `meet_dir`: a lock
 * on one byte of the folder, whose place is made of the client's address and port, the end's role
 * and a random number. So a notice needs no file, and goes with its process. From any thread.
 */
#pragma once

#include "base/endpoint.h"

/* One socket's. All zeroes at first. */
struct shm_notice {
    uint64_t place;
    uint64_t shunned;    /* the place of an end that has turned out to be somebody else's peer */
    uint32_t generation; /* tells whether it is still posted */

    /*
     * It has seen another for the same client, and stays up between handshakes. Twins would
     * otherwise meet the wrong way round while two of the four ends back off.
     */
    bool has_company;
};

enum shm_company {
    SHM_ALONE,
    SHM_PAIRED,    /* one other end, in the other role */
    SHM_CONTESTED, /* two claim one role, or the other is shunned */
};

bool shm_folder_exists(void);
bool shm_notices_are_up(void);

/* False, with errno set, if the folder cannot be used. Does nothing if it is posted already. */
bool shm_notice_post(struct shm_notice *notice, const union endpoint *client, bool is_client);
void shm_notice_withdraw(struct shm_notice *notice);

/* If SHM_PAIRED, `*other` is the other end's place. */
enum shm_company shm_notice_look(struct shm_notice *notice, uint64_t *other);

/* These two are for the service thread, while it has a notice posted. */
bool shm_notice_is_at(uint64_t place);
int shm_notices_folder(void);

/* Withdraws all; in a forked child, leaves them to the parent. */
void shm_notices_rest(void);
void shm_notices_after_fork(void);
