/* The beginning and the end of a socket's spell off TCP. Its task must be enrolled throughout. */
#pragma once

#include "socket/shifted/spell.h"

/* What a deadly signal runs first, once there is a channel that can lose bytes. */
void attach_set_last_words(void (*last_words)(void));

/* On the service thread. Unless it returns DETAIL_NONE, the channel is unused. */
enum detail attach_channel(struct socket *sock, struct channel *channel);

/* Goes on with what a relative has parked, or has left behind at its death. False if it cannot. */
bool attach_parked(struct socket *sock);
bool attach_estate(struct socket *sock);

/* Has the service watch the kernel's socket and the share, or leave them. False if it cannot. */
bool attach_watch(struct socket *sock);
void attach_unwatch(struct socket *sock);

/* From now on the library reaches the socket through `fd`, which may be -1. */
void attach_move(struct socket *sock, int fd);

/* On the service thread: takes the channel, if it may go now. The caller destroys its peer. */
struct channel *attach_take_channel(struct socket *sock);

/* Ends a spell without a channel, if it may end now. */
void attach_end_if_due(struct socket *sock);
