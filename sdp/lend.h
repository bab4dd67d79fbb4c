/*
 * Zero copy for the reader alone: a write is copied onto the channel's shelf, and advertised from
 * there. The writer can always recall what it has lent, and send it as Data. With the peer locked.
 */
#pragma once

#include "sdp/state.h"

/* Whether lending may begin, once there is a shelf. lend_prepare() unlocks the peer meanwhile. */
bool lend_prepare(struct sdp_channel *channel);

/* Takes what it can. It may recall instead, if copies would do better. */
size_t lend_accept(struct sdp_channel *channel, const struct supply *supply);

/* The reader has fetched so many of the lent bytes. */
void lend_note_fetched(struct sdp_channel *channel, size_t length);

/* Owes the reader what is lent as Data. With `is_miss`, lending becomes rarer. */
void lend_recall(struct sdp_channel *channel, bool is_miss);

/* Before `length` bytes are sent as Data: recalls the loans whose credits that would use up. */
void lend_make_way(struct sdp_peer *peer, size_t length);

/* Closes the shelf unless the reader may still fetch from it. True if there is none. */
bool lend_tidy(struct sdp_channel *channel);
