/*
 * A read or a write whose buffer the channel moves with no copy. The call cannot end before the
 * transfer has, and the socket is unlocked meanwhile. Each returns how many bytes have moved.
 */
#pragma once

#include "socket/call/blocking.h"

/* The current piece of `from`. Unless it `may_wait`, only the card is waited for. */
size_t transfer_send(struct wait *wait, struct cursor *from, bool may_wait);

/* Reads what the peer has advertised into the current piece of `to`. `flags` are the call's. */
size_t transfer_fetch(struct socket *sock, struct cursor *to, int flags);

/* For a read that is about to wait on a channel that `invites`: lets the peer write into that
 * piece. */
size_t transfer_invite(struct wait *wait, struct cursor *to);
