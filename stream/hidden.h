/*
 * Programs wait, register, read and write past libc: by io_uring, or by inline system calls. Such a
 * call knows nothing of a link. So a direction shifts only on evidence that its calls are seen.
 */
#pragma once

#include "stream/conn.h"

#include <sys/socket.h>

/* A program that waits elsewhere tries in vain once or twice, and then waits. */
#define VAIN_TRIES_OF_A_POLLER 4

/* A library may make a handshake with poll(), and then pass the socket to another kind of loop. */
#define CALLS_PER_WAIT 4

static inline void hidden_note_flags(struct conn *conn, int flags, bool is_write)
{
    conn->evidence[is_write].may_block = !(flags & MSG_DONTWAIT);
}

static inline void hidden_note_try(struct conn *conn, bool in_vain, bool is_write)
{
    struct evidence *evidence = &conn->evidence[is_write];

    evidence->vain_tries = in_vain ? evidence->vain_tries + 1 : 0;
    if (evidence->vain_tries >= VAIN_TRIES_OF_A_POLLER)
        evidence->vouched_calls = CALLS_PER_WAIT;
    else if (!in_vain && evidence->vouched_calls > 0)
        evidence->vouched_calls--;
}

/* A poll() or select() has asked about `interest`. */
void hidden_note_wait(struct conn *conn, unsigned interest);

/* It leaves an epoll set whose waits are seen. */
static inline void hidden_note_set_left(struct conn *conn)
{
    conn->evidence[0].vouched_calls = conn->evidence[1].vouched_calls = CALLS_PER_WAIT;
}

bool hidden_reads_are_seen(struct conn *conn);
bool hidden_writes_are_seen(struct conn *conn);

/* A link would take the socket out of its epoll sets, even if only its writing shifts. */
bool hidden_allows_meeting(struct conn *conn);

/* Whether the kernel's count of bytes read, or written, includes some that passed no call here. */
bool hidden_io_is_proven(const struct conn *conn, uint64_t kernel_count, bool is_write);

/* Begins the hand-back for such a connection, from inside conn_advance(). */
void hidden_give_up(struct conn *conn);

/* Whether a read of the program's is its own wait. */
bool hidden_reads_block(struct conn *conn);
