/*
 * A peer is the other process, as one carrier reaches it: the queue pair or the mapping, the
 * buffers, the lanes, and whether it is still there. It has any number of channels.
 */
#pragma once

#include "base/record.h"
#include "link/lane.h"

#include <stdbool.h>
#include <stdint.h>

struct channel;
struct peer;

struct peer_ops {
    /* Finds out whether the other process has gone, as the service thread would. May be NULL. */
    void (*inspect)(struct peer *peer);

    /* On the service thread, with no transfer open. The other end sees REASON_LINK_FAILED. */
    void (*destroy)(struct channel *channel);

    /* The waiter's lane, the same for as long as it has it open, or NULL. */
    struct lane *(*open_lane)(struct peer *peer, const void *waiter);
};

#define PEER_IDENTITY_SIZE 16

struct peer {
    const struct peer_ops *ops;

    /* Fixed by the handshake. */
    enum carrier carrier;
    enum path copy_path;
    char device[RECORD_DEVICE_SIZE];

    /*
     * The device sends from a kernel worker, which is often queued on the core of the thread that
     * posted. A message then stays here until that thread gives the core up.
     */
    bool sends_on_this_core;

    /* A thread that waits for one channel does better on its pulse than on a lane. */
    _Atomic bool prefers_pulse;

    /* Bytes a second, while the link has been taking far longer than its round trip; else 0. */
    _Atomic uint64_t crawl_rate;
};
