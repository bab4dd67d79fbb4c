/* What the steps of the SDP fuzz target share. Each takes its choices from the script. */
#pragma once

#include "tests/link/puppet.h"

#define BUFFER_SIZE ((size_t)256 << 10)

struct stream {
    struct transfer advert;
    struct transfer fetched;
    size_t widest;     /* of its receive windows */
    uint32_t consumed; /* by the peer */
    bool reclaimed;

    /* While it sleeps: for what, and what it had seen. */
    bool was_fetching;
    unsigned wants;
    uint32_t pulse;
    struct channel seen;
};

extern struct cursor script;
extern bool is_calm; /* the peer keeps to the rules and stays, so that the script gets far */
extern struct stream *stream; /* that of `puppet.channel` */

/* The program's buffers. `source` holds puppet_bytes(). */
extern char source[PUPPET_ADVERT_MAX];
extern char sink[PUPPET_ADVERT_MAX];

static inline uint8_t next_byte(void)
{
    uint8_t byte = 0;

    if (script.left > 0)
        cursor_read(&script, &byte, 1);
    return byte;
}

/* Spread over every order of magnitude up to BUFFER_SIZE. */
static inline size_t next_size(void)
{
    const size_t mantissa = next_byte() + 1U;

    return mantissa << next_byte() % 11;
}

static inline void next_bytes(void *to, size_t length)
{
    memset(to, 0, length);
    if (length > 0 && script.left > 0)
        cursor_read(&script, to, min_size(length, script.left));
}

static inline struct sdp_channel *own(void)
{
    return sdp_channel_of(puppet.channel);
}

/* tests/fuzz/sdp_peer.c */
void peer_sends_anything(void);
void peer_sends_data(void);
void peer_writes_without_copy(void);
void peer_reads_without_copy(void);
void peer_sends_about_sizes(void);
void peer_sends_control(void);
void peer_does_something_else(void);

/* tests/fuzz/sdp_stream.c */
void stream_sends(void);
void stream_receives(void);
void stream_does_something_else(void);
void stream_catches_up(void);
void stream_sleeps(void);

/* Requires that it has been woken for whatever has changed since it fell asleep. */
void stream_wakes(void);

/* Requires that its transfers end, and that it is woken for that, though the peer says nothing. */
void stream_finishes(void);
