/*
 * The input is a greeting, then a script of steps for the peer, the card, the clock and the stream.
 * Most of the peer's messages get a correct BSDH, so that the input reaches what lies behind it.
 */
#include "config/config.h"
#include "tests/link/puppet.h"
#include "tests/link/puppet_card.h"

#include <stdlib.h>

#define BUFFER_SIZE ((size_t)256 << 10)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct cursor script;
static struct loan lent;
static struct loan fetched;
static char source[BUFFER_SIZE];
static char sink[BUFFER_SIZE];
static bool reclaimed;

static uint8_t next_byte(void)
{
    uint8_t byte = 0;

    if (script.left > 0)
        cursor_read(&script, &byte, 1);
    return byte;
}

/* Spread over every order of magnitude up to BUFFER_SIZE. */
static size_t next_size(void)
{
    const size_t mantissa = next_byte() + 1U;

    return mantissa << next_byte() % 11;
}

static void next_bytes(void *to, size_t length)
{
    memset(to, 0, length);
    if (length > 0 && script.left > 0)
        cursor_read(&script, to, min_size(length, script.left));
}

static void peer_sends_anything(void)
{
    uint8_t body[64];
    uint8_t message[sizeof(struct bsdh) + sizeof body];
    const size_t length = next_byte() % sizeof body;
    const uint8_t mid = next_byte();

    next_bytes(body, length);

    const size_t whole = puppet_compose(message, mid, body, length);
    const size_t damaged = next_byte() % whole;

    message[damaged] ^= next_byte();
    puppet_deliver(message, next_byte() % 8 == 0 ? damaged : whole);
}

static void peer_sends_data(void)
{
    static uint8_t body[PUPPET_MESSAGE_MAX];
    const struct link *const link = puppet.link;
    const uint64_t unreleased = puppet.session->outbox.transmitted - link->released;
    const __be32 consumed = htobe32((uint32_t)(link->released + min_size(next_size(), unreleased)));
    const size_t length = link->advertised > 0 ? 0 : next_size() - 1;

    memcpy(body, &consumed, sizeof consumed);
    puppet_say(MID_DATA, body, sizeof consumed + length % (puppet.session->payload_size + 2));
}

static void peer_sends_about_loans(void)
{
    const __be32 body[5] = {htobe32((uint32_t)next_size())};
    const uint8_t choice = next_byte();

    /* Mostly in turn. */
    if (choice >= 250 ? choice % 2 : !puppet.link->lent) {
        if (choice % 4 == 0 || (puppet.link->advertised > 0 && choice < 240))
            puppet_say(MID_SRC_AVAIL_CANCEL, NULL, 0);
        else
            puppet_say(MID_SRC_AVAIL, body, 4 * sizeof *body + 1);
    } else if (choice % 4 == 0) {
        puppet_say(MID_SEND_SM, NULL, 0);
    } else {
        const __be32 length =
            choice % 4 == 1 ? htobe32((uint32_t)(lent.length - lent.done)) : body[0];

        puppet_say(MID_RDMA_RD_COMPL, &length, sizeof length);
    }
}

static void peer_sends_note(void)
{
    const uint32_t type = next_byte() % 32;
    const struct wire_note note = {.type = htobe32(type)};

    puppet_say(note_is_disconn(type) ? MID_DISCONN : MID_NOTES, &note, sizeof note);
}

static void card_completes(void)
{
    const uint8_t count = next_byte();

    puppet_complete(count % 64, count == 255 ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
}

static void time_passes(void)
{
    puppet_wait(next_size() * MICROSECOND);
}

static void stream_sends(void)
{
    struct link *const link = puppet.link;
    struct cursor from = cursor_of(source, next_size());
    const size_t length = from.left;
    const bool was_writable = link->writable;

    if (lent.open || reclaimed)
        return;
    lent = (struct loan){.base = source, .length = length};
    if (length >= link->lend_threshold && link->ops->lend(link, &lent))
        return;

    const size_t accepted = link->ops->send(link, &from);

    puppet_require(accepted == length - from.left, "send() counts what it took");
    puppet_require(accepted == length || !link->writable, "a short send() leaves it unwritable");
    puppet_require(accepted > 0 || !was_writable || link->failure || length >= link->lend_threshold,
                   "a writable link accepts a byte");
}

static void stream_receives(void)
{
    struct link *const link = puppet.link;
    struct cursor to = cursor_of(sink, next_size());
    const size_t due = min_size(to.left, link->arrived - link->consumed);
    const enum link_take take = next_byte() % 3;

    if (fetched.open)
        return;
    puppet_require(link->ops->receive(link, &to, take) == due, "receive() takes what is there");
    fetched = (struct loan){.base = to.at, .length = to.left};
    if (link->advertised > 0 && take == LINK_PEEK)
        link->ops->decline(link);
    else if (link->advertised > 0 && to.left > 0)
        link->ops->fetch(link, &fetched);
}

static void stream_takes_a_short_cut(void)
{
    struct link *const link = puppet.link;
    const size_t length = next_size();
    const uint64_t before = link->sent + link->consumed;
    const size_t moved = next_byte() % 2 && !reclaimed
                             ? link->ops->send_buffer(link, source, length)
                             : link->ops->receive_buffer(link, sink, length);

    puppet_require(moved <= length, "a short cut stays within its buffer");
    puppet_require(link->sent + link->consumed == before + moved, "and counts what it moved");
}

static void stream_reclaims(void)
{
    struct link *const link = puppet.link;
    const size_t kept = link_extent(link) - link->released;
    const size_t length = next_size() % (kept + 1);
    char *const copy = malloc(length + 1);

    puppet_require(kept <= link->reclaim_limit, "reclaim() stays within its limit");
    link->ops->reclaim(link, link_extent(link) - length, copy + length);
    puppet_require(!lent.open, "reclaim() closes the loan");
    reclaimed = true;
    free(copy);
}

static void stream_does_something_else(void)
{
    struct link *const link = puppet.link;
    const uint8_t choice = next_byte();
    struct note note = {.type = choice % 16};

    if (choice < 32)
        link->ops->post(link, &note);
    else if (choice < 96)
        link->ops->take_note(link, &note);
    else if (choice < 128)
        link->ops->flush(link);
    else if (choice < 160)
        link->ops->arm(link, choice % 16);
    else if (choice < 168 && lent.open)
        link->ops->recall(link);
    else if (choice < 208 && !lent.open && !fetched.open)
        stream_takes_a_short_cut();
    else if (choice == 255 && !reclaimed)
        stream_reclaims();
    else
        link->ops->progress(link, choice % 16);
}

static void check_link(void)
{
    const struct link *const link = puppet.link;

    puppet_require(link->arrived - link->consumed <= link->receive_window, "the window holds");
    puppet_require(link->released <= link->sent, "only what was sent is released");
    puppet_require(lent.done <= lent.length && fetched.done <= fetched.length, "loans have ends");
    puppet_require(lent.open == (link->lent != NULL), "the link knows its loan");
    puppet_require(!link->failure || !fetched.open, "a failure closes the fetch");
    puppet_require(puppet_card_regions() == 2U + lent.open + fetched.open, "keys die with loans");
}

static bool open_session(void)
{
    const uint8_t choices = next_byte();
    struct cm_event greeting = puppet_greeting();

    settings.window = choices & 1 ? 16 << 10 : 256 << 10;
    settings.zcopy_threshold = 32 << 10;
    for (int damage = choices >> 6 == 3 ? 1 + choices % 3 : 0; damage > 0; damage--) {
        const size_t at = next_byte() % sizeof(struct greeting);

        greeting.data[at] = next_byte();
    }
    if (puppet_open(&greeting, choices & 2, choices & 4) != REASON_NONE)
        return false;
    if (choices >> 3 != 0)
        puppet_say_hello();
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const steps[])(void) = {
        peer_sends_data, peer_sends_data, peer_sends_about_loans,
        peer_sends_note, card_completes,  card_completes,
        time_passes,     stream_sends,    stream_sends,
        stream_receives, stream_receives, stream_does_something_else,
    };

    script = cursor_of(data, size);
    lent = fetched = (struct loan){0};
    reclaimed = false;
    if (!open_session())
        return 0;
    while (script.left > 0) {
        const uint8_t step = next_byte();

        if (step >= 253)
            peer_sends_anything();
        else
            steps[step % COUNT_OF(steps)]();
        check_link();
    }
    puppet_close();
    return 0;
}
