/* The notes that the two ends' streams exchange: see docs/stream-protocol.md. */
#pragma once

#include "stream/conn.h"

/* Does nothing once the link is dead. */
void notes_post(struct conn *conn, enum note_type type, uint64_t first, uint64_t second,
                uint64_t third);

/* Acts on all that have come. One that is malformed or out of turn fails the link. */
void notes_take_all(struct conn *conn);
