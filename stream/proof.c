#include "stream/proof.h"

#include <endian.h>

#define MOST_MISSES 24

/* The other direction may have proved the peer, and then the channel is in use. */
void proof_give_up(const struct step *step)
{
    if (step->stream->proof.trusted)
        step_go_back(step, DETAIL_PROOF_MISSED, false);
    else
        step_fail(step, DETAIL_PROOF_FAILED);
}

/* It covers the identity, so that one cannot be passed on from another peer to the same reader. */
static uint64_t hash_sample(const struct stream *stream, const struct sample *sample, uint64_t salt)
{
    uint8_t text[SAMPLE_SIZE + PEER_IDENTITY_SIZE];

    memcpy(text, sample->bytes, SAMPLE_SIZE);
    memcpy(text + SAMPLE_SIZE, stream->terms.identity, PEER_IDENTITY_SIZE);
    return keyed_hash(sample->nonce[0] ^ salt, sample->nonce[1], text, sizeof text);
}

static uint32_t digest_of(const struct stream *stream, const struct sample *sample)
{
    return (uint32_t)hash_sample(stream, sample, 0);
}

/*
 * What PROOF bears. Where both ends are sure to have a sample, the writer shows that it has seen
 * those bytes too, so that a stranger cannot make the reader expect a proof.
 */
static uint64_t warrant_of(const struct stream *stream, const struct sample *sample)
{
    return stream->terms.lossless ? hash_sample(stream, sample, 1)
                                  : proof_fingerprint(stream->terms.identity);
}

static __le64 tag_of(const struct proof_bytes *proof)
{
    return htole64(keyed_hash(le64toh(proof->secret[0]), le64toh(proof->secret[1]), proof->identity,
                              sizeof proof->identity));
}

/* Notes the part of the sample that lies in the `length` bytes at TCP offset `offset`. */
static void fill(struct sample *sample, uint64_t offset, struct cursor bytes, size_t length)
{
    const uint64_t wanted = sample->at + sample->filled;

    if (wanted < offset || wanted - offset >= length)
        return;

    const size_t count = min_size(SAMPLE_SIZE - sample->filled, length - (wanted - offset));

    cursor_skip(&bytes, wanted - offset);
    cursor_read(&bytes, sample->bytes + sample->filled, count);
    sample->filled += (uint8_t)count;
    sample->open = sample->filled < SAMPLE_SIZE;
}

void proof_saw_write(struct stream *stream, const struct cursor *bytes, size_t length)
{
    if (stream->proof.written.open)
        fill(&stream->proof.written, stream->tx.tcp_written, *bytes, length);
}

static void miss_sample(const struct step *step)
{
    step->stream->proof.read.open = false;
    step_post(step, CONTROL_SAMPLE_MISSED, 0, 0, 0);
}

void proof_saw_read(const struct step *step, const struct cursor *bytes, size_t length)
{
    struct stream *stream = step->stream;
    struct sample *sample = &stream->proof.read;

    if (!sample->open)
        return;
    if (!bytes) {
        if (stream->rx.tcp_read + length > sample->at)
            miss_sample(step);
        return;
    }
    fill(sample, stream->rx.tcp_read, *bytes, length);
    if (!sample->open) {
        stream->proof.digest_given = true;
        step_post(step, CONTROL_DIGEST, digest_of(stream, sample), 0, 0);
    }
}

static void ask_for_sample(const struct step *step, uint64_t distance)
{
    struct stream *stream = step->stream;
    const uint64_t *nonce = stream->terms.random.nonce;

    stream->proof.written = (struct sample){
        .at = stream->tx.tcp_written + distance, .nonce = {nonce[0], nonce[1]}, .open = true};
    stream->proof.stage = PROOF_SAMPLING;
    step_post(step, CONTROL_SAMPLE, stream->proof.written.at, nonce[0], nonce[1]);
}

bool proof_is_due(const struct stream *stream)
{
    return stream->proof.stage == PROOF_UNBEGUN || stream->proof.stage == PROOF_DIGEST_MATCHED;
}

bool proof_is_mutual(const struct stream *stream)
{
    return stream->terms.authenticated || stream->proof.stage == PROOF_RETURNED ||
           (stream->proof.stage < PROOF_ANNOUNCED && stream->rx.tcp_end != NOWHERE);
}

bool proof_advance(const struct step *step)
{
    struct stream *stream = step->stream;
    struct proof_bytes *own = &stream->proof.own;

    if (stream->proof.stage == PROOF_UNBEGUN && !stream->terms.skips_digest) {
        ask_for_sample(step, 0);
        return false;
    }
    memcpy(own->secret, stream->terms.random.secret, sizeof own->secret);
    memcpy(own->identity, stream->terms.identity, sizeof own->identity);
    own->tag = tag_of(own);
    stream->proof.stage = PROOF_ANNOUNCED;
    step_post(step, CONTROL_PROOF, stream->tx.tcp_written, le64toh(own->tag),
              warrant_of(stream, &stream->proof.written));
    return true;
}

static void trust(struct proof *proof)
{
    proof->trusted = true;
    proof->written.open = proof->read.open = false;
}

static void accept_proof(const struct step *step, const struct proof_bytes *proof)
{
    step_act(step, ACTION_SWALLOW)->length = sizeof *proof;
    step->stream->rx.tcp_read += sizeof *proof;
    trust(&step->stream->proof);
    step_post(step, CONTROL_SECRET, le64toh(proof->secret[0]), le64toh(proof->secret[1]), 0);
}

void proof_judge(const struct step *step, const struct tcp_input *input)
{
    struct rx *rx = &step->stream->rx;
    const size_t length = input->head_length;
    struct proof_bytes expected = {.tag = rx->proof_tag};
    struct proof_bytes found = {0};

    memcpy(expected.identity, step->stream->terms.identity, sizeof expected.identity);
    memcpy(&found, input->head, length);

    const bool fits =
        rx->tcp_read == rx->proof_at &&
        memcmp(&found, &expected, min_size(length, offsetof(struct proof_bytes, secret))) == 0;
    /* A real proof is written in one piece, and a longer match by chance is too rare to risk. */
    const bool is_payload = length == 1 && rx->doubt == DOUBT_EXPIRED;

    if (fits && length < sizeof found && !input->ended && !is_payload) {
        rx->doubt = length == 1 ? DOUBT_RAISED : DOUBT_NONE;
        return;
    }
    rx->proof_at = NOWHERE;
    rx->doubt = DOUBT_NONE;
    if (fits && length == sizeof found && tag_of(&found) == found.tag)
        accept_proof(step, &found);
    else if (fits && length > 1 && length < sizeof found)
        step_reset(step, DETAIL_PROOF_CUT);
    else
        proof_give_up(step);
}

static bool on_sample(const struct step *step, const struct control_message *message)
{
    struct stream *stream = step->stream;
    struct proof *proof = &stream->proof;
    const uint64_t *nonce = stream->terms.random.nonce;

    if (proof->trusted || stream->rx.state == RX_BACK)
        return true;
    if (stream->rx.state == RX_TCP || proof->read.open || proof->digest_given)
        return false;
    /* Its own question, sent back: where the TCP peer echoes, the answer would be right. */
    if (message->value[1] == nonce[0] && message->value[2] == nonce[1])
        return false;
    proof->read = (struct sample){
        .at = message->value[0], .nonce = {message->value[1], message->value[2]}, .open = true};
    if (proof->read.at < stream->rx.tcp_read)
        miss_sample(step);
    return true;
}

/* TCP was faster than the channel, so the next sample lies further ahead. */
static bool on_sample_missed(const struct step *step)
{
    struct stream *stream = step->stream;
    struct proof *proof = &stream->proof;
    const uint64_t written = stream->tx.tcp_written;

    if (proof->stage != PROOF_SAMPLING)
        return false;
    if (proof->trusted || stream->tx.state != TX_TCP)
        return true;
    if (++proof->misses > MOST_MISSES)
        proof_give_up(step);
    else
        ask_for_sample(step, written > proof->written.at
                                 ? (written - proof->written.at) * (proof->misses + 1)
                                 : SAMPLE_SIZE);
    return true;
}

static bool on_digest(const struct step *step, uint64_t digest)
{
    struct proof *proof = &step->stream->proof;

    if (proof->stage != PROOF_SAMPLING)
        return false;
    proof->stage = PROOF_DIGEST_MATCHED;
    if (!proof->trusted &&
        (proof->written.filled < SAMPLE_SIZE || digest != digest_of(step->stream, &proof->written)))
        proof_give_up(step);
    return true;
}

static bool on_proof(const struct step *step, const struct control_message *message)
{
    struct rx *rx = &step->stream->rx;
    const struct proof *proof = &step->stream->proof;

    /* The writer will find STOP or RETURN in place of READY. */
    if (rx->state == RX_BACK)
        return true;
    if (rx->state != RX_OFFERED || rx->proof_at != NOWHERE || rx->request != REQUEST_NONE ||
        message->value[0] == NOWHERE)
        return false;
    /* A proof that bore another identity would be taken for payload, so it must not be written. */
    if ((step->stream->terms.lossless && !proof->digest_given) ||
        message->value[2] != warrant_of(step->stream, &proof->read)) {
        proof_give_up(step);
        return true;
    }
    rx->request = REQUEST_PROOF;
    rx->request_at = message->value[0];
    rx->proof_tag = htole64(message->value[1]);
    return true;
}

static bool on_secret(const struct step *step, const struct control_message *message)
{
    struct proof *proof = &step->stream->proof;

    if (proof->stage != PROOF_WRITTEN)
        return false;
    if (message->value[0] == le64toh(proof->own.secret[0]) &&
        message->value[1] == le64toh(proof->own.secret[1])) {
        trust(proof);
        proof->stage = PROOF_RETURNED;
    } else {
        proof_give_up(step);
    }
    return true;
}

bool proof_on_control(const struct step *step, const struct control_message *message)
{
    if (step->stream->terms.authenticated)
        return false;
    switch (message->type) {
    case CONTROL_SAMPLE:
        return on_sample(step, message);
    case CONTROL_SAMPLE_MISSED:
        return on_sample_missed(step);
    case CONTROL_DIGEST:
        return on_digest(step, message->value[0]);
    case CONTROL_PROOF:
        return on_proof(step, message);
    default:
        return on_secret(step, message);
    }
}
