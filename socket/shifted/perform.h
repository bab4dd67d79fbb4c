/* Does what a stream asks for, to the channel and the TCP socket. */
#pragma once

#include "socket/shifted/spell.h"

/* What the next look must ask the kernel about. */
enum {
    ASK_INPUT = 1,
    ASK_OUTPUT = 2,
};

/* Returns the ASK_ bits that the actions name. */
unsigned perform_all(struct socket *sock, struct stream_actions *actions);

/* kernel_send(), counted and told to the stream if there is one. */
ssize_t perform_send(struct socket *sock, struct cursor *from, int flags);

/* Resets the connection. As after a real reset, the error comes once and then the stream's end. */
void perform_reset(struct socket *sock, enum detail detail);

static inline size_t perform_channel_send(struct socket *sock, struct cursor *from)
{
    struct spell *spell = sock->spell;
    const size_t count = spell->channel->ops->send(spell->channel, from);

    *spell->counts[WRITING] += count;
    spell->has_sent = true;
    return count;
}
