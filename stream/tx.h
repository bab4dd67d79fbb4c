/* The sending direction's way from TCP to the link and back. Nothing here waits. */
#pragma once

#include "stream/conn.h"

#include <sys/types.h>

/* How much the program may write while the reader's NOTE_READY is on its way. */
#define TX_HOLD_SIZE ((size_t)64 * 1024)

/* Room before a backlog for a proof or a replay record. */
#define TX_CONTROL_SIZE ((size_t)64)

/* Takes what there is room for. Returns bytes, or a negative errno. `flags` are the kernel's. */
ssize_t tx_give(struct conn *conn, struct cursor *from, int flags);

/* Flushes the backlog, and shifts, shuts down or closes, if the time for that has come. */
void tx_advance(struct conn *conn);

/* Sets whether this process's death would reset the connection. */
void tx_update_guard(struct conn *conn);

/* Holds writes until the reader has said NOTE_READY. */
void tx_hold(struct conn *conn, enum tx_state state);

/* The kernel's count of bytes written. If that cannot be had, the direction stays on TCP. */
bool tx_locate(struct conn *conn);

/* These take the reader's notes, and return false for one that is out of turn. */
bool tx_on_ready(struct conn *conn);
bool tx_on_stop(struct conn *conn, uint64_t consumed, bool discard);

/* False if bytes are lost with the link, so that the connection must be reset. */
bool tx_on_link_death(struct conn *conn);

/* The connection was reset: drops all that has not gone. */
void tx_abandon(struct conn *conn);

/* Counts the bytes of a loan that has ended. */
void tx_count_loan(struct conn *conn, size_t done);

/* SIOCOUTQ, and the link's part of it. */
size_t tx_unsent(struct conn *conn);
size_t tx_unsent_on_link(const struct conn *conn);

static inline bool tx_needs_link(const struct tx *tx)
{
    return tx->state < TX_CLOSED;
}

static inline bool tx_is_held(const struct tx *tx)
{
    return tx->state == TX_HELD_FOR_PROOF || tx->state == TX_HELD_FOR_SHIFT;
}

/* Whether all that the program has written or shut down is in the hands of a carrier. */
static inline bool tx_is_flushed(const struct tx *tx)
{
    return tx->backlog.head == tx->backlog.tail && !tx->doomed_until &&
           (!tx->shut || tx->shut_done || tx->state < TX_CLOSED);
}

/* Whether new bytes must wait, whatever room their carrier has. */
static inline bool tx_is_barred(const struct tx *tx)
{
    return tx->backlog.head != tx->backlog.tail || tx->doomed_until || tx->state == TX_CLOSED;
}

/* Whether nothing here needs to see the next bytes, or to go before them. */
static inline bool tx_may_bypass(const struct tx *tx)
{
    return !tx_is_barred(tx) && !tx->shut &&
           (tx->state == TX_BACK || (tx->state == TX_TCP && !tx->offered));
}

static inline bool tx_writes_link(const struct tx *tx)
{
    return tx->state == TX_LINK && !tx->shut && tx->backlog.head == tx->backlog.tail;
}

static inline void tx_count_copied(struct conn *conn, size_t bytes)
{
    conn->record->sent[conn->link->copy_path] += bytes;
    conn->record->carrier = (uint8_t)conn->link->carrier;
}

static inline size_t tx_give_link(struct conn *conn, struct cursor *from)
{
    struct link *link = conn->link;
    const size_t count = link->lent ? 0 : link->ops->send(link, from);

    if (LIKELY(count > 0))
        tx_count_copied(conn, count);
    return count;
}
