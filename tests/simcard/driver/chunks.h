/* Walks through the chunks of a message that a tap is shown. */
#pragma once

#include "sdp/wire.h"
#include "tests/simcard/simcard.h"

#include <string.h>

static inline struct chunk *chunk_at(const struct simcard_message *message, uint8_t *at)
{
    const bool is_greeting = message->bytes[0] == MID_HELLO || message->bytes[0] == MID_HELLO_ACK;

    return is_greeting || at == message->bytes + message->length ? NULL : (struct chunk *)at;
}

static inline void *chunk_body(struct chunk *chunk)
{
    return chunk + 1;
}

#define EACH_CHUNK(each, message)                                                           \
    for (struct chunk * (each) = chunk_at(message, (message)->bytes + sizeof(struct bsdh)); \
         (each);                                                                            \
         (each) = chunk_at(message, (uint8_t *)chunk_body(each) + be32toh((each)->length)))

static inline bool chunk_is_control(struct chunk *chunk, enum control_type type)
{
    const struct wire_control *const body = chunk_body(chunk);

    return chunk->mid == MID_CONTROL && be32toh(body->type) == type;
}

static inline bool chunk_carries(struct chunk *chunk, const void *payload, size_t length)
{
    return chunk->mid == MID_DATA && be32toh(chunk->length) == length &&
           memcmp(chunk_body(chunk), payload, length) == 0;
}
