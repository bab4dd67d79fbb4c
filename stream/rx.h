/* The receiving direction's way from TCP to the link and back. */
#pragma once

#include "stream/conn.h"

/* Makes the offer, or stops, if the time for that has come. */
void rx_advance(struct conn *conn);

/* These take the writer's notes, and return false for one that is out of turn. */
bool rx_on_shift(struct conn *conn, const struct note *note);
bool rx_on_shutdown(struct conn *conn);
bool rx_on_close(struct conn *conn);
bool rx_on_resumed(struct conn *conn);

void rx_on_link_death(struct conn *conn);

/* Looks at the kernel socket for what the link cannot tell: a FIN, a reset, a proof or a record. */
void rx_inspect(struct conn *conn);

/* Moves all that the link holds into the leftover. */
void rx_pull(struct conn *conn);

/* The program will not read again. Returns whether it leaves bytes unread. */
bool rx_close(struct conn *conn);

/* The connection was reset: keeps only what can still be read in order. */
void rx_abandon(struct conn *conn);

/* Whether the kernel alone would now give the right bytes. */
bool rx_is_plain(const struct rx *rx);

static inline bool rx_needs_link(const struct rx *rx)
{
    return rx->state < RX_ORPHANED;
}

static inline bool rx_before_shift(const struct rx *rx)
{
    return rx->tcp_read < rx->tcp_end;
}
