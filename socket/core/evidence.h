/*
 * Programs wait, register, read and write past libc: by io_uring, or by inline system calls. Such a
 * call knows nothing of a channel. So a direction shifts only on evidence that its calls are seen.
 */
#pragma once

#include "socket/core/socket.h"

#include <sys/socket.h>

/* A program that waits elsewhere tries in vain once or twice, and then waits. */
#define VAIN_TRIES_OF_A_POLLER 4

/* A library may make a handshake with poll(), and then pass the socket to another kind of loop. */
#define CALLS_PER_WAIT 4

static inline void evidence_note_flags(struct socket *sock, int flags, enum direction direction)
{
    sock->evidence[direction].may_block = !(flags & MSG_DONTWAIT);
}

static inline void evidence_note_try(struct socket *sock, bool in_vain, enum direction direction)
{
    struct evidence *evidence = &sock->evidence[direction];

    evidence->vain_tries = in_vain ? evidence->vain_tries + 1 : 0;
    if (evidence->vain_tries >= VAIN_TRIES_OF_A_POLLER)
        evidence->vouched_calls = CALLS_PER_WAIT;
    else if (!in_vain && evidence->vouched_calls > 0)
        evidence->vouched_calls--;
}

/* A poll() or select() has asked about this direction. */
static inline void evidence_note_wait(struct socket *sock, enum direction direction)
{
    sock->evidence[direction].vouched_calls = CALLS_PER_WAIT;
}

/* It leaves an epoll set whose waits are seen. */
static inline void evidence_note_set_left(struct socket *sock)
{
    sock->evidence[READING].vouched_calls = sock->evidence[WRITING].vouched_calls = CALLS_PER_WAIT;
}

bool evidence_reads_are_seen(struct socket *sock);

/* `reads_have_shifted` is evidence too. */
bool evidence_writes_are_seen(struct socket *sock, bool reads_have_shifted);

/* A stream would take the socket out of its epoll sets, even if only its writing shifts. */
bool evidence_allows_handshake(struct socket *sock);

/* Whether a read of the program's is its own wait. */
bool evidence_reads_block(struct socket *sock);

enum unseen {
    UNSEEN_NONE,
    UNSEEN_ELSEWHERE, /* another holder may have moved them, or a call that never returned */
    UNSEEN_HIDDEN,
};

/* Whether the kernel's count includes bytes that passed no call here, since it was last asked. */
enum unseen evidence_compare(struct socket *sock, enum direction direction, uint64_t kernel_count);
