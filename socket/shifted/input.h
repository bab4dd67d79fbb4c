/* Takes a socket's next bytes from wherever they are now. Nothing here waits. */
#pragma once

#include "socket/shifted/drive.h"

#include <sys/types.h>

/* After drive_refresh(). Returns bytes, 0 at the end of the stream, or a negative errno. */
ssize_t input_take(struct socket *sock, struct cursor *to, enum channel_take take);

/* How many bytes input_take() could give. */
size_t input_available(struct socket *sock);

/* Whether the next byte, if there is one, waits for a fetch. */
bool input_advert_is_next(const struct socket *sock);

/* After a read that has taken bytes from TCP. */
void input_note_tcp_read(struct socket *sock, size_t bytes);

/* Whether a glance shows that the next bytes are the channel's copies. */
static HOT_INLINE bool input_is_prepared(const struct spell *spell)
{
    struct channel *channel = spell->channel;

    return spell->reads_channel && drive_glance(channel, CHANNEL_IN) && !channel->advertised;
}

static HOT_INLINE size_t input_count(const struct spell *spell, size_t count)
{
    *spell->consumed += count;
    *spell->counts[READING] += count;
    return count;
}

static HOT_INLINE size_t input_take_channel(struct socket *sock, struct cursor *to,
                                            enum channel_take take)
{
    struct spell *spell = sock->spell;
    struct channel *channel = spell->channel;

    const size_t count = channel->ops->receive(channel, to, take);

    return LIKELY(take != CHANNEL_PEEK) ? input_count(spell, count) : count;
}

/* Both of those, to consume, for a spell that `reads_channel`. */
static HOT_INLINE size_t input_poll_channel(const struct spell *spell, struct cursor *to)
{
    return input_count(spell, spell->channel->ops->poll_receive(spell->channel, to));
}
