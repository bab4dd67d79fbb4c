#include "tests/link/puppet.h"

#include "tests/link/puppet_card.h"

struct puppet puppet;

static uint32_t peer_buffer_size;

struct cm_event puppet_greeting(void)
{
    struct cm_event event = {.type = CM_REQUEST};
    struct greeting greeting = greeting_refusal(REASON_NONE);

    greeting.window = htobe32(256 << 10);
    greeting.buffer_size = htobe32(8 << 10);
    memcpy(event.data, &greeting, sizeof greeting);
    return event;
}

enum reason puppet_open(const struct cm_event *event, bool calls, bool iwarp)
{
    struct cm_id cm = {.id = puppet_card_id(iwarp)};
    struct greeting greeting;
    enum reason reason = greeting_read(event, &greeting);

    if (reason != REASON_NONE)
        return reason;
    puppet = (struct puppet){.now = clock_now(), .bufs = INBOX_BUFFERS};
    peer_buffer_size = be32toh(greeting.buffer_size);
    puppet.session = session_create(&cm, calls ? PURPOSE_CALL : PURPOSE_ANSWER, 0, &reason);
    puppet_require(puppet.session && (!calls || session_pin(puppet.session) == REASON_NONE),
                   "a session can be made");
    puppet.link = &puppet.session->link;
    greeting_apply(puppet.session, &greeting, event, cm.id);
    session_begin(puppet.session, &cm);
    puppet.session->cm.id = NULL; /* there is no event channel to close it on */
    return REASON_NONE;
}

void puppet_close(void)
{
    puppet.link->ops->fail(puppet.link, REASON_LINK_FAILED);
    puppet.link->ops->reclaim(puppet.link, puppet.link->released, NULL);
    puppet.link->ops->destroy(puppet.link);
    puppet_require(puppet_card_regions() == 0, "every key dies with the link");
}

void puppet_hear(const uint8_t *message, size_t length)
{
    const struct bsdh *const bsdh = (const struct bsdh *)message;
    const bool hello = bsdh->mid == MID_HELLO || bsdh->mid == MID_HELLO_ACK;

    puppet_require(be32toh(bsdh->length) == length, "Len is the length");
    puppet_require(length <= peer_buffer_size, "a message fits the peer's buffer");
    puppet_require(be32toh(bsdh->mseq) == (hello ? 0 : ++puppet.heard), "MSeq counts up");
    puppet_require(!mseq_after(puppet.heard, puppet.session->mseq.limit), "there is a credit");
    puppet.count[bsdh->mid]++;
    if (bsdh->mid == MID_DATA)
        puppet.payload += length - sizeof(struct data_header);
    memcpy(puppet.last, message, min_size(length, sizeof puppet.last));
}

size_t puppet_compose(uint8_t *message, uint8_t mid, const void *body, size_t length)
{
    const bool hello = mid == MID_HELLO || mid == MID_HELLO_ACK;
    const struct bsdh bsdh = {.mid = mid,
                              .bufs = htobe16(puppet.bufs),
                              .length = htobe32((uint32_t)(sizeof bsdh + length)),
                              .mseq = htobe32(hello ? 0 : ++puppet.mseq),
                              .mseq_ack = htobe32(puppet.heard)};

    memcpy(message, &bsdh, sizeof bsdh);
    if (length > 0)
        memcpy(message + sizeof bsdh, body, length);
    return sizeof bsdh + length;
}

bool puppet_say(uint8_t mid, const void *body, size_t length)
{
    static uint8_t message[sizeof(struct bsdh) + PUPPET_MESSAGE_MAX];
    const bool delivered = puppet_deliver(message, puppet_compose(message, mid, body, length));

    puppet.link->ops->progress(puppet.link, LINK_IN);
    return delivered;
}

void puppet_say_hello(void)
{
    const struct hello hello = {.version = SDP_VERSION, .max_adverts = 1};

    if (puppet.session->calls)
        puppet_say(MID_HELLO_ACK, &hello, HELLO_ACK_SIZE);
    else
        puppet_say(MID_HELLO, &hello, sizeof hello);
}

void puppet_wait(uint64_t time)
{
    const struct timers *const timers = &puppet.session->timers;

    /* The session starts its timers by the real clock, so they are moved to this one. */
    if (timers->ticking && timers->last_tick > puppet.now)
        puppet.now = timers->last_tick;
    puppet.now += time;
    puppet.link->ops->tend(puppet.link, puppet.now);
}
