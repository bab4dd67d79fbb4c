/*
 * A far socket that is not in this network namespace is in another one or on another host, and
 * nothing tells which. So a search makes a handshake in `meet_dir` beside the one on RDMA, and
 * takes the first channel. On the service thread.
 */
#pragma once

#include "peer/request.h"

/* Only its cancel() may be called. */
extern const struct handshake_ops search_ops;

/* Begins the handshake in the folder, and takes the request's finish() over. False if it cannot. */
bool search_begin(struct peer_request *request);

/* Whether the other end is in the folder already, and has not disappointed before. */
bool search_has_found(const struct peer_request *request);

/* `carrier` has begun its handshake with the request, or gives `reason` why it has not. */
void search_add(struct peer_request *request, const struct handshake_ops *carrier,
                enum reason reason);
