/*
 * Programs wait, register and read past libc: by io_uring, or by inline system calls. Such a call
 * sees none of a link's bytes. So a direction shifts only on evidence that its waits are seen, and
 * bytes that no call comes for go back to TCP.
 */
#pragma once

#include "stream/conn.h"

#include <sys/socket.h>

/* A program that waits elsewhere finds the socket empty once or twice, and then waits. */
#define EMPTY_READS_OF_A_POLLER 4

static inline void hidden_note_read_flags(struct conn *conn, int flags)
{
    conn->evidence.read_may_block |= !(flags & MSG_DONTWAIT);
}

static inline void hidden_note_read_result(struct conn *conn, bool found_nothing)
{
    struct evidence *evidence = &conn->evidence;

    evidence->empty_reads = found_nothing ? evidence->empty_reads + 1 : 0;
    evidence->waits_seen |= evidence->empty_reads >= EMPTY_READS_OF_A_POLLER;
}

/* A poll() or select() has asked for input. */
void hidden_note_wait(struct conn *conn);

/* Whether the library sees the waits that precede its reads. */
bool hidden_waits_are_seen(struct conn *conn);

/* Also true for a socket that is only written to, and that no unseen wait can be watching. */
bool hidden_allows_meeting(struct conn *conn);

/* A hidden write would reset a shifted direction, so that too waits for one that is seen. */
bool hidden_writes_are_seen(const struct conn *conn);

/* Whether the kernel's count of bytes read, or written, includes some that passed no call here. */
bool hidden_io_is_proven(const struct conn *conn, uint64_t kernel_count, bool is_write);

/* Begins the hand-back for such a connection, from inside conn_advance(). */
void hidden_give_up(struct conn *conn);

/* The safety net, on the service thread, whenever something may have come for the program. */
void hidden_check(struct conn *conn, uint64_t now);
