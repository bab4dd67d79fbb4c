#include "stream/proof.h"

#include "base/clock.h"
#include "stream/engine.h"
#include "stream/kernel.h"
#include "stream/notes.h"
#include "stream/tx.h"

#define MOST_MISSES 24

/* How long a writer is held so that the reader can reach the place of its proof. */
#define CATCH_UP (200 * MILLISECOND)

/* How long a single byte may pass for the start of a proof that was perhaps never written. */
#define DOUBT (2 * SECOND)

/* The other direction may have proved the peer, whose link must then have died in this one. */
static void give_up(struct conn *conn)
{
    conn_fail_link(conn, conn->proof.trusted ? REASON_LINK_FAILED : REASON_UNPROVEN);
}

/* It covers the identity, so that one cannot be passed on from another link to the same reader. */
static uint32_t digest_of(const struct conn *conn, const struct sample *sample)
{
    uint8_t text[SAMPLE_SIZE + LINK_IDENTITY_SIZE];

    memcpy(mempcpy(text, sample->bytes, SAMPLE_SIZE), conn->link->identity, LINK_IDENTITY_SIZE);
    return (uint32_t)keyed_hash(sample->nonce[0], sample->nonce[1], text, sizeof text);
}

static uint64_t tag_of(const struct proof_bytes *proof)
{
    return keyed_hash(le64toh(proof->secret[0]), le64toh(proof->secret[1]), proof->identity,
                      sizeof proof->identity);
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
    sample->filled += count;
    sample->open = sample->filled < SAMPLE_SIZE;
}

void proof_saw_write(struct conn *conn, const struct cursor *bytes, size_t length)
{
    fill(&conn->proof.written, conn->tx.tcp_written, *bytes, length);
}

static void miss_sample(struct conn *conn)
{
    conn->proof.read.open = false;
    notes_post(conn, NOTE_SAMPLE_MISSED, 0, 0, 0);
}

void proof_saw_read(struct conn *conn, const struct cursor *bytes, size_t length)
{
    struct sample *sample = &conn->proof.read;

    if (!bytes) {
        if (conn->rx.tcp_read + length > sample->at)
            miss_sample(conn);
        return;
    }
    fill(sample, conn->rx.tcp_read, *bytes, length);
    if (!sample->open && conn->link) {
        conn->proof.digest_given = true;
        notes_post(conn, NOTE_DIGEST, digest_of(conn, sample), 0, 0);
    }
}

static void ask_for_sample(struct conn *conn, uint64_t distance)
{
    struct sample *sample = &conn->proof.written;

    *sample = (struct sample){.at = conn->tx.tcp_written + distance, .open = true};
    if (!random_fill(sample->nonce, sizeof sample->nonce)) {
        conn_fail_link(conn, REASON_RESOURCES);
        return;
    }
    conn->proof.stage = PROOF_SAMPLING;
    notes_post(conn, NOTE_SAMPLE, sample->at, sample->nonce[0], sample->nonce[1]);
}

static void announce_proof(struct conn *conn)
{
    struct proof_bytes *own = &conn->proof.own;

    if (!random_fill(own->secret, sizeof own->secret)) {
        conn_fail_link(conn, REASON_RESOURCES);
        return;
    }
    memcpy(own->identity, conn->link->identity, sizeof own->identity);
    own->tag = htole64(tag_of(own));
    conn->proof.stage = PROOF_SENT;
    notes_post(conn, NOTE_PROOF, conn->tx.tcp_written, le64toh(own->tag),
               proof_fingerprint(conn->link));
    tx_hold(conn, TX_HELD_FOR_PROOF);
}

void proof_advance(struct conn *conn)
{
    const enum proof_stage stage = conn->proof.stage;

    if (stage == PROOF_SAMPLING || stage == PROOF_SENT || !tx_locate(conn))
        return;
    if (stage == PROOF_DIGEST_MATCHED || conn->eager)
        announce_proof(conn);
    else
        ask_for_sample(conn, 0);
}

static void trust(struct conn *conn)
{
    conn->proof.trusted = true;
    conn->proof.written.open = false;
    conn->proof.read.open = false;
}

static void expect_nothing(struct conn *conn)
{
    conn->rx.proof_at = NOWHERE;
    conn->rx.doubt_until = 0;
    conn_changed(conn);
}

static void accept_proof(struct conn *conn, struct proof_bytes *proof)
{
    struct cursor into = cursor_of(proof, sizeof *proof);

    kernel_receive(conn->fd, &into, sizeof *proof, LINK_CONSUME);
    conn->rx.tcp_read += sizeof *proof;
    conn->overhead_received += sizeof *proof;
    expect_nothing(conn);
    trust(conn);
    notes_post(conn, NOTE_SECRET, le64toh(proof->secret[0]), le64toh(proof->secret[1]), 0);
    service_wake(&conn->kernel_task);
}

/* A real proof is written in one piece, and a longer match by chance is too rare to risk. */
static bool is_lone_payload_byte(struct conn *conn, ssize_t peeked)
{
    const uint64_t now = clock_now();

    if (peeked != 1)
        return false;
    if (conn->rx.doubt_until == 0)
        conn->rx.doubt_until = now + DOUBT;
    service_wake_at(&conn->kernel_task, conn->rx.doubt_until);
    return now >= conn->rx.doubt_until && !conn_has_live_link(conn);
}

void proof_swallow(struct conn *conn)
{
    const bool at_end = kernel_input_ended(conn->fd);
    const size_t unread = kernel_unread(conn->fd);
    struct proof_bytes proof;
    struct cursor into = cursor_of(&proof, sizeof proof);
    const ssize_t peeked = unread > 0 ? kernel_receive(conn->fd, &into, unread, LINK_PEEK) : 0;
    const size_t known =
        min_size(peeked > 0 ? (size_t)peeked : 0, offsetof(struct proof_bytes, secret));
    const bool fits = memcmp(&proof, &conn->rx.proof, known) == 0;

    if (fits && peeked == sizeof proof && tag_of(&proof) == le64toh(proof.tag)) {
        accept_proof(conn, &proof);
    } else if (fits && at_end && peeked > 1 && peeked < (ssize_t)sizeof proof) {
        conn_reset(conn, REASON_UNPROVEN);
    } else if (!fits || peeked == sizeof proof || at_end || is_lone_payload_byte(conn, peeked)) {
        expect_nothing(conn);
        give_up(conn);
    }
}

static bool on_sample(struct conn *conn, const struct note *note)
{
    struct proof *proof = &conn->proof;

    if (proof->trusted)
        return true;
    if (conn->rx.state == RX_TCP || proof->read.open || proof->digest_given)
        return false;
    proof->read = (struct sample){
        .at = note->value[0], .nonce = {note->value[1], note->value[2]}, .open = true};
    if (proof->read.at < conn->rx.tcp_read)
        miss_sample(conn);
    return true;
}

/* TCP was faster than the link, so the next sample lies further ahead. */
static bool on_sample_missed(struct conn *conn)
{
    struct proof *proof = &conn->proof;
    const uint64_t written = conn->tx.tcp_written;

    if (proof->stage != PROOF_SAMPLING)
        return false;
    if (proof->trusted || conn->tx.state != TX_TCP)
        return true;
    if (++proof->misses > MOST_MISSES)
        give_up(conn);
    else
        ask_for_sample(conn, written > proof->written.at
                                 ? (written - proof->written.at) * (proof->misses + 1)
                                 : SAMPLE_SIZE);
    return true;
}

static bool on_digest(struct conn *conn, uint64_t digest)
{
    struct proof *proof = &conn->proof;

    if (proof->stage != PROOF_SAMPLING)
        return false;
    proof->stage = PROOF_DIGEST_MATCHED;
    if (!proof->trusted &&
        (proof->written.filled < SAMPLE_SIZE || digest != digest_of(conn, &proof->written)))
        give_up(conn);
    return true;
}

static bool on_proof(struct conn *conn, uint64_t at, uint64_t tag, uint64_t fingerprint)
{
    struct rx *rx = &conn->rx;

    /* The writer will find NOTE_STOP in place of NOTE_READY. */
    if (rx->state >= RX_STOPPED)
        return true;
    if (rx->state != RX_OFFERED || rx->proof_at != NOWHERE || rx->asked_until || at == NOWHERE)
        return false;
    /* A proof that bore another identity would be taken for payload, so it must not be written. */
    if (fingerprint != proof_fingerprint(conn->link)) {
        give_up(conn);
        return true;
    }
    rx->asked_at = at;
    rx->asked_until = clock_now() + CATCH_UP;
    rx->proof.tag = htole64(tag);
    memcpy(rx->proof.identity, conn->link->identity, sizeof rx->proof.identity);
    return true;
}

/* A proof behind unread bytes could not be taken out for an escape, so the reader goes first. */
void proof_admit(struct conn *conn)
{
    struct rx *rx = &conn->rx;

    if (rx->tcp_read < rx->asked_at && clock_now() < rx->asked_until) {
        service_wake_at(&conn->kernel_task, rx->asked_until);
        return;
    }
    /* A stranger could name a place that the stream never reaches, and bar every escape. */
    if (!conn->proof.trusted && rx->tcp_read + kernel_unread(conn->fd) < rx->asked_at)
        return;
    rx->asked_until = 0;
    if (rx->tcp_read > rx->asked_at) {
        give_up(conn);
        return;
    }
    rx->proof_at = rx->asked_at;
    notes_post(conn, NOTE_READY, 0, 0, 0);
}

static bool on_secret(struct conn *conn, const struct note *note)
{
    const struct proof *proof = &conn->proof;

    if (proof->stage != PROOF_SENT)
        return false;
    if (note->value[0] == le64toh(proof->own.secret[0]) &&
        note->value[1] == le64toh(proof->own.secret[1]))
        trust(conn);
    else
        give_up(conn);
    return true;
}

bool proof_on_note(struct conn *conn, const struct note *note)
{
    if (conn->link->local)
        return false;
    switch (note->type) {
    case NOTE_SAMPLE:
        return on_sample(conn, note);
    case NOTE_SAMPLE_MISSED:
        return on_sample_missed(conn);
    case NOTE_DIGEST:
        return on_digest(conn, note->value[0]);
    case NOTE_PROOF:
        return on_proof(conn, note->value[0], note->value[1], note->value[2]);
    default:
        return on_secret(conn, note);
    }
}
