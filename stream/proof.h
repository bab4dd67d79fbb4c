/*
 * Ties a remote link to the TCP peer. Owning an RDMA port proves nothing about a TCP port, so
 * before any payload enters the link:
 *
 * 1. the reader shows a digest of some bytes that it read from TCP. Only then does the writer dare
 *    to put bytes of its own into a stream that might lead to a peer without Shunt;
 * 2. the writer sends a secret through TCP, with the link's identity, and the reader returns it.
 *
 * Both directions try, and the first to succeed serves both.
 */
#pragma once

#include "base/random.h"
#include "stream/conn.h"

/* Of the link's identity, for NOTE_PROOF. Ends can see different ports where iWARP maps them. */
static inline uint64_t proof_fingerprint(const struct link *link)
{
    return keyed_hash(0, 0, link->identity, sizeof link->identity);
}

/* The writer's next step. */
void proof_advance(struct conn *conn);

/* Called with bytes that have just crossed TCP. `bytes` is NULL if the reader discarded them. */
void proof_saw_write(struct conn *conn, const struct cursor *bytes, size_t length);
void proof_saw_read(struct conn *conn, const struct cursor *bytes, size_t length);

/* At `proof_at`: takes the proof out of the stream, or finds that there is none, or must wait. */
void proof_swallow(struct conn *conn);

/* Takes one of the five notes of the proof. False if it is out of turn. */
bool proof_on_note(struct conn *conn, const struct note *note);

/* Answers NOTE_PROOF, if it is time to. */
void proof_admit(struct conn *conn);
