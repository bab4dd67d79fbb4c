/*
 * Ties a channel that no kernel vouches for to the TCP peer. Owning an RDMA port proves nothing
 * about a TCP port, and nor does a socket in a shared folder. So before any payload enters the
 * channel:
 *
 * 1. the reader shows a digest of some bytes that it read from TCP. Only then does the writer dare
 *    to put bytes of its own into a stream that might lead to a peer without Shunt;
 * 2. the writer sends a secret through TCP, with the peer's identity, and the reader returns it.
 *
 * Both directions try, and the first to succeed serves both.
 */
#pragma once

#include "base/random.h"
#include "stream/step.h"

/* For PROOF. Ends can see different ports, and so identities, where iWARP maps them. */
static inline uint64_t proof_fingerprint(const uint8_t identity[PEER_IDENTITY_SIZE])
{
    return keyed_hash(0, 0, identity, PEER_IDENTITY_SIZE);
}

/* Whether the writer has a step to take, for which it must know its TCP offset. */
bool proof_is_due(const struct stream *stream);

/* Whether the other end is known to trust this one, and to have no proof left to take. */
bool proof_is_mutual(const struct stream *stream);

/* Takes that step. True if it has announced the proof, so that writes must be held. */
bool proof_advance(const struct step *step);

/* With bytes that have just crossed TCP, before the offsets move. A reader's may be NULL. */
void proof_saw_write(struct stream *stream, const struct cursor *bytes, size_t length);
void proof_saw_read(const struct step *step, const struct cursor *bytes, size_t length);

/* At `proof_at`: takes the proof out of the stream, or finds that there is none, or must wait. */
void proof_judge(const struct step *step, const struct tcp_input *input);

/* Takes SAMPLE, SAMPLE_MISSED, DIGEST, PROOF or SECRET. False if it is out of turn. */
bool proof_on_control(const struct step *step, const struct control_message *message);

void proof_give_up(const struct step *step);
