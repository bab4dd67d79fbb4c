/* When a sender wants a larger window or larger buffers. With the peer locked. */
#pragma once

#include "sdp/state.h"

#define GROWTH_WINDOW_MOST ((size_t)32 << 20)

/* A message has been filled by a write that has `length` bytes in all. */
void growth_note_full_message(struct sdp_peer *peer, size_t length);

/* A write has used up the window or the credits. */
void growth_note_limit(struct sdp_channel *channel);

/* These two set the sizes that follow from each direction's window. */
void growth_set_window(struct sdp_channel *channel, size_t window);
void growth_set_receive_window(struct sdp_channel *channel, size_t window);

/* With the socket locked too: answers the other end's wish for another window. */
void growth_answer(struct sdp_channel *channel);

/* The size of a buffer whose message takes `payload` bytes. */
size_t growth_buffer_for(size_t payload);
