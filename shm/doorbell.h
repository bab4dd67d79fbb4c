/*
 * The Unix socket between two service threads. It wakes them, passes lanes, and tells when the
 * other process has gone. None of these calls blocks.
 *
 * Whoever drops the last reference to a file runs its close, which its maker can make endless, as
 * with SO_LINGER. So no thread that matters reads past, or closes, a file that came on a socket.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SHM_WORD_RING,
    SHM_WORD_LANE,       /* `value` is its ear's number, and its eventfd is attached */
    SHM_WORD_DOOR,       /* the connection from port `value` has begun to listen */
    SHM_WORD_EARLY_DOOR, /* the same, and it is not busy yet but is expected to last */
};

struct shm_word {
    uint16_t type;
    uint16_t value;
};

#define SHM_WORDS_AT_ONCE 64

enum shm_doorbell {
    SHM_DOORBELL_SILENT,
    SHM_DOORBELL_RUNG,
    SHM_DOORBELL_HUNG_UP,
    SHM_DOORBELL_MISUSED, /* a file that is no lane's, or a broken word, has come on it */
};

struct shm_speech {
    size_t count;
    struct shm_word words[SHM_WORDS_AT_ONCE];
    int file; /* or -1; the last word's if that is a SHM_WORD_LANE */
};

/* `file` may be -1. */
bool shm_doorbell_send(int fd, struct shm_word word, int file);
void shm_doorbell_ring(int fd);

/* Takes some of what has come. */
enum shm_doorbell shm_doorbell_hear(int fd, struct shm_speech *speech);

/* Before the first read from a connected socket. */
void shm_doorbell_prepare(int fd);

/* On the service thread, for one of the library's descriptors or -1, as is the next. */
void shm_doorbell_close(int fd);

/* Closes any file on a thread of its own. */
void shm_close_apart(int fd);
