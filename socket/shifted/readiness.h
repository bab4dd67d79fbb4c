/* poll()'s view of a shifted socket. Events and interests are POLL bits, which epoll shares. */
#pragma once

#include "socket/shifted/spell.h"

#include <poll.h>

#define POLL_READABLE (POLLIN | POLLRDNORM)
#define POLL_WRITABLE (POLLOUT | POLLWRNORM)

/* All that is true now, of `interest`, POLLERR and POLLHUP. */
unsigned readiness_events(struct socket *sock, unsigned interest);

/* A number that changes with whatever gives an edge-triggered waiter for `interest` an event. */
uint64_t readiness_edges(const struct socket *sock, unsigned interest);

/*
 * Wakes `ear`, or has the watchers told, at the next change
 * that concerns `interest`. The caller then looks at the events once more before it sleeps, unless
 * this returns true: the ear was still armed from before.
 */
bool readiness_arm(struct socket *sock, unsigned interest, uint32_t ear);

/* The waiter's lane to the socket's peer, or NULL: its ear is then EAR_SERVICE. */
static inline struct lane *readiness_open_lane(const struct socket *sock, const void *waiter)
{
    struct peer *peer = spell_has_channel(sock->spell) ? sock->spell->channel->peer : NULL;

    return peer ? peer->ops->open_lane(peer, waiter) : NULL;
}

/*
 * After a call that found nothing and will not sleep. A real-time thread that only polls may keep
 * the service off its core, so on a quiet channel it looks for the peer's end itself, now and then.
 */
void readiness_note_empty_look(struct socket *sock);

static inline bool readiness_is_steady(const struct socket *sock)
{
    return sock->spell && sock->spell->is_steady;
}

/* A thread is about to wait, so nothing is to be gained by holding bytes back. */
static inline void readiness_flush(struct socket *sock)
{
    if (spell_has_channel(sock->spell) && sock->spell->channel->holding)
        sock->spell->channel->ops->flush(sock->spell->channel);
}

/* For spin_begin(): whether what was written since the last wait may need this thread's core. */
static inline bool readiness_awaits_worker(struct socket *sock)
{
    struct spell *spell = sock->spell;

    if (!spell_has_channel(spell) || LIKELY(!spell->channel->peer->sends_on_this_core))
        return false;

    const bool has_sent = spell->has_sent;

    spell->has_sent = false;
    return has_sent;
}
