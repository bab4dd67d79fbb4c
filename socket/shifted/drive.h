/* Runs a socket's stream, from whichever thread gets there first. All accept a socket with none. */
#pragma once

#include "socket/shifted/perform.h"

/* Looks, with the kernel's word on what `asks` names, and acts, until the stream is at rest. */
void drive_look(struct socket *sock, unsigned asks, unsigned wants);

static inline void drive_advance(struct socket *sock)
{
    drive_look(sock, 0, 0);
}

/* For a steady stream: updates the fields that `wants` names. False if a look is due. */
static HOT_INLINE bool drive_glance(struct channel *channel, unsigned wants)
{
    channel_progress(channel, wants);
    return LIKELY(!(channel->has_control | channel->failure));
}

/* Brings the channel's fields that `wants` names up to date, and acts on what that shows. */
static inline void drive_refresh(struct socket *sock, unsigned wants)
{
    const struct spell *spell = sock->spell;

    if (spell && UNLIKELY(!spell->is_steady || !drive_glance(spell->channel, wants)))
        drive_look(sock, 0, wants);
}

/* Tells the stream of an event, and does not look: for one of several that belong together. */
void drive_note(struct socket *sock, const struct stream_event *event);

/* The same with a look. */
void drive_tell(struct socket *sock, const struct stream_event *event);

static inline void drive_event(struct socket *sock, enum event_type type)
{
    drive_tell(sock, &(struct stream_event){.type = type});
}

/* Neither waits. With drive_part() this end acts alone, so that another program may take over. */
void drive_go_back(struct socket *sock, enum detail detail);
void drive_part(struct socket *sock, enum detail detail, enum haste haste);

/*
 * socket_await() during a going back. `deadline` is for the other process: what needs only this end
 * and the channel gets its time in any case.
 */
bool drive_await(struct socket *sock, bool (*done)(const struct socket *sock), uint64_t deadline);

/* For when bytes would otherwise be lost unnoticed. */
void drive_reset(struct socket *sock, enum detail detail);

/* SO_ERROR: the kernel's, or one that the library has taken from it. */
int drive_take_error(struct socket *sock);
