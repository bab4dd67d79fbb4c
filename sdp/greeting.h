/* What the two ends tell each other while they connect, and what follows from it. */
#pragma once

#include "link/meeting.h"
#include "sdp/session.h"

struct greeting greeting_of(const struct session *session, const struct meeting_request *request);
struct greeting greeting_refusal(enum reason reason);

/*
 * Reads private data. REASON_NONE for a usable greeting; REASON_NO_PEER for one that is not from
 * Shunt or asks for another try; else the reason why these two ends will have no link.
 */
enum reason greeting_read(const struct cm_event *event, struct greeting *greeting);

/* Whether the RDMA connection and the greeting name the ends of this TCP connection. */
bool greeting_matches(const struct greeting *greeting, const struct rdma_cm_id *id,
                      const struct meeting_request *request);

/* Sets the session's sizes, identity and Hello. `event` is the one that carried the greeting. */
void greeting_apply(struct session *session, const struct greeting *greeting,
                    const struct cm_event *event, const struct rdma_cm_id *id);
