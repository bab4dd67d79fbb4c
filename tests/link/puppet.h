/*
 * A session whose card and peer are both in the test's hands: nothing happens but by a call, and
 * time stands still. It aborts if the session breaks a rule of the card or of SDP's credits.
 */
#pragma once

#include "sdp/greeting.h"

#define PUPPET_MESSAGE_MAX (BUFFER_SIZE_MAX + 1)

struct puppet {
    struct session *session;
    struct link *link;
    uint64_t now;

    /* What a well-behaved peer would put in its next BSDH. */
    uint32_t mseq;
    uint32_t heard;
    uint16_t bufs;

    unsigned count[256]; /* the session's messages, by MID */
    unsigned reads;
    unsigned signalled;
    uint64_t payload;
    uint8_t last[256]; /* the start of the session's last message */
};

extern struct puppet puppet;

/* Private data as a peer with the default settings sends it. */
struct cm_event puppet_greeting(void);

/* Makes the session if the greeting is usable, and otherwise says why not. */
enum reason puppet_open(const struct cm_event *greeting, bool calls, bool iwarp);
void puppet_close(void);

/* Puts any bytes in the next receive buffer. False if none is posted. */
bool puppet_deliver(const void *message, size_t length);

/* Writes a correct BSDH and `body` to `message`, and returns the length. */
size_t puppet_compose(uint8_t *message, uint8_t mid, const void *body, size_t length);

/* Composes, delivers, and lets the session take it in. */
bool puppet_say(uint8_t mid, const void *body, size_t length);
void puppet_say_hello(void);

/* Completes up to `count` of the session's requests, the last of them with `status`. */
void puppet_complete(unsigned count, enum ibv_wc_status status);

/* Moves time on, and tends the link. */
void puppet_wait(uint64_t time);
