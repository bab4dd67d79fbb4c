/* Takes a socket over from a relative: see share.h. */
#pragma once

#include "socket/core/share.h"

/* One step, while share_is_foreign(). It may unlock the socket. `detail` is for the report. */
void claim_step(struct socket *sock, enum detail detail);

/* For a call in progress, from under which the socket may have gone to another process. */
static inline void claim_again(struct socket *sock)
{
    while (share_is_foreign(sock) && sock->life == LIFE_OPEN)
        claim_step(sock, DETAIL_RELATIVE_USES);
}
