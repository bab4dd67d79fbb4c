/*
 * A handshake between network namespaces. No kernel vouches for the other end there, so the stream
 * has to prove it, with bytes of its own in the TCP connection. Before that the two ends introduce
 * themselves, to rule out what they can: the caller, then the listener, and then come the
 * greetings.
 */
#pragma once

#include "link/handshake.h"
#include "shm/folder/notice.h"

/* A TCP socket's bytes as the kernel counts them, with a FIN and without a SYN. */
struct shm_tally {
    uint64_t written;
    uint64_t acknowledged;
    uint64_t received;

    /* When data last left and came, in ms of CLOCK_REALTIME, which no time namespace changes. */
    uint64_t sent_at;
    uint64_t received_at;
    uint64_t leeway; /* the round trip, and the time that it took to ask */
};

struct shm_visit {
    struct handshake_request request;
    struct shm_notice *notice; /* posted */
    struct shm_tally (*take_tally)(struct shm_visit *visit);
};

/* It keeps its form in every release, so that the greetings can tell of another version. */
struct shm_introduction {
    uint64_t magic;
    uint64_t place; /* of its notice */
    uint64_t alias; /* a random name of its process, whose pid the other may not see */
    struct shm_tally tally;
    union endpoint local;
    union endpoint peer;
};

enum shm_acquaintance {
    SHM_NOT_INTRODUCED_YET,
    SHM_NO_INTRODUCTION, /* nonsense, or a hang-up */
    SHM_INTRODUCED,
};

static inline const union endpoint *shm_client_of(const struct handshake_request *request)
{
    return request->listens ? &request->local : &request->peer;
}

bool shm_visit_introduce(struct shm_visit *visit, int fd);
enum shm_acquaintance shm_visit_hear(int fd, struct shm_introduction *other);

/* Whether the other end's socket, a moment ago, can have been the far one of this connection. */
bool shm_visit_agrees(struct shm_visit *visit, const struct shm_introduction *other);

void shm_visits_after_fork(void);
