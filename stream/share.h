/*
 * What the processes that hold one socket after a fork know of each other.
 *
 * The first to use the socket claims it, and may shift it. If another uses it too, it stays on
 * TCP, or the owner hands it back. What the link then leaves behind (a leftover, a backlog) is
 * parked in shared memory, and goes to whichever process uses the socket next.
 *
 * All functions accept a connection that was never shared.
 */
#pragma once

#include "stream/conn.h"

/* Before a fork, with every connection locked: gives each a share, and counts the child in. */
void share_before_fork(void);
void share_after_fork(void);

/*
 * One try at making a foreign connection this process's own, or plain. It may sleep, unlocked, so
 * the caller checks that it still has the same connection, and repeats while that is foreign.
 */
void share_claim(struct conn *conn, enum reason reason);

/* False once another process has used it. */
bool share_is_ours(const struct conn *conn);

/* Whether another process has a link on it, or has parked what one left. */
bool share_is_engaged_elsewhere(const struct conn *conn);

/* Claims it if nobody has, and never sleeps. False if another process may shift it. */
bool share_reserve(struct conn *conn);

/* Leaves an idle connection to whichever process uses it next. */
void share_offer(struct conn *conn);

/* From now on other processes must ask. False if one has already used it. */
bool share_engage(struct conn *conn);
void share_stop_heeding(struct conn *conn);

/* Why another process wants it handed back, if one does. */
enum reason share_wanted(const struct conn *conn);

/* Asks for the residue to be parked as if another process had. False if there is no other. */
bool share_part(struct conn *conn, enum reason reason);

/* Hands the residue over. If it does not fit, resets the connection and returns false. */
bool share_park(struct conn *conn);

/* Tells the others that it is on TCP for good. */
void share_settle(struct conn *conn);

/* This process stops or resumes holding the socket. Leaving tells whether others still may. */
bool share_leave(struct conn *conn);
void share_rejoin(struct conn *conn);

/* Whether this process should report it: if it has moved bytes, or if nobody else will. */
bool share_takes_report(struct conn *conn, bool moved_bytes);

void share_forget(struct conn *conn);
