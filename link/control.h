/* The control messages by which two streams agree on where payload goes: see
 * docs/stream-protocol.md. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Numbers cross channels: only append. */
enum control_type {
    CONTROL_OFFER = 1,
    CONTROL_SAMPLE,
    CONTROL_SAMPLE_MISSED,
    CONTROL_DIGEST,
    CONTROL_PROOF,
    CONTROL_SECRET,
    CONTROL_SHIFT,
    CONTROL_READY,
    CONTROL_SHUTDOWN,
    CONTROL_LEAVE,
    CONTROL_STOP,
    CONTROL_REPLAY,
    CONTROL_RETURN,
    CONTROL_END,
    CONTROL_KEPT,
};

struct control_message {
    uint32_t type; /* enum control_type, or anything at all from a bad peer */
    uint64_t value[3];
};

/* A stream never has more than this many on their way, so more is a protocol error. */
#define CONTROL_BACKLOG 16

/* How many messages for which control_is_closing() holds a stream may post in all. */
#define CONTROL_MOST_CLOSING 8

/* No payload follows one of these. */
static inline bool control_ends_payload(uint32_t type)
{
    return type == CONTROL_SHUTDOWN || type == CONTROL_LEAVE;
}

/* One of these gets delivered, with all before it, even while the peer's process is stopped. */
static inline bool control_is_closing(uint32_t type)
{
    return type >= CONTROL_SHUTDOWN;
}
