/* Drives an engaged connection's two directions, from whichever thread gets there first. */
#pragma once

#include "stream/conn.h"

/* Acts on the link's notes and failure, and takes every step whose time has come. */
void conn_advance(struct conn *conn);

/* Brings the link's fields that `wants` names up to date, and acts on what that shows. */
static inline void conn_refresh(struct conn *conn, unsigned wants)
{
    struct link *link = conn->link;

    if (LIKELY(conn->steady)) {
        link->ops->progress(link, wants);
        if (LIKELY(!link->has_notes && !link->failure))
            return;
    } else if (conn->phase != PHASE_ENGAGED) {
        return;
    } else if (conn_has_live_link(conn)) {
        link->ops->progress(link, wants | LINK_OUT);
    }
    conn_advance(conn);
}

/* Asks for the connection to go back to TCP for good, and does not wait for that. */
void conn_hand_back(struct conn *conn, enum reason reason);

/* This end's part of a hand-back that the peer has asked for. */
void conn_begin_hand_back(struct conn *conn, enum reason reason);

/* Gives the link up. The connection goes on over TCP if it can. */
void conn_fail_link(struct conn *conn, enum reason reason);

/* For when bytes would otherwise be lost unnoticed. */
void conn_reset(struct conn *conn, enum reason reason);

void conn_on_peer_reset(struct conn *conn);

/* SO_ERROR: the kernel's, or one that the library has taken from it. */
int conn_take_error(struct conn *conn);

/* The link's events that the service must hear of while the program is elsewhere. */
unsigned conn_unattended_wants(const struct conn *conn);

/* Whether neither end has any more use for the link. */
bool conn_link_is_spent(const struct conn *conn);

/* Whether the link and all that it left behind are gone. */
bool conn_is_drained(const struct conn *conn);
