/*
 * What one end keeps about a channel. The peer's lock guards all of it but `base`, which is its
 * socket's. Whoever polls works on the other fields, and progress() copies them into `base`.
 */
#pragma once

#include "bcopy/shelf.h"
#include "event/service.h"
#include "link/channel.h"
#include "sdp/controls.h"
#include "sdp/wire.h"
#include "zcopy/sink.h"
#include "zcopy/source.h"

/* What a channel has to send, when credits and send slots allow. */
enum {
    OWE_REPORT = 1 << 0,
    OWE_RD_COMPL = 1 << 1,
    OWE_SEND_SM = 1 << 2,
    OWE_CANCEL = 1 << 3,
    OWE_WINDOW = 1 << 4,
    OWE_WINDOW_ACK = 1 << 5,
    OWE_ABORT = 1 << 6,
    OWE_RECALL = 1 << 7,
    OWE_SINK_CANCEL = 1 << 8,
    OWE_SINK_CANCEL_ACK = 1 << 9,
};

/* Whom a channel's events wake: see link/lane.h. */
struct ears {
    uint32_t in;
    uint32_t out;
    uint32_t delivery;
    uint32_t any;
};

/* How many bytes have gone in how long, measured only when a limit has been reached. */
struct meter {
    uint64_t since;
    uint64_t bytes;
};

struct far_mailbox {
    uint64_t address;
    uint32_t key;
    struct mailbox copy;
    uint64_t written_at; /* the peer's `spills.written` after its latest Write */
};

struct sdp_channel {
    struct channel base;
    struct sdp_peer *peer;
    struct task *task;
    size_t small_limit; /* SDP_SMALL_WRITE while payload can be sent as Data, and else 0 */
    size_t in_limit;    /* the most unread payload; 0 while none may come */
    uint64_t posted;    /* the bytes below this offset are in a message */
    uint64_t released;
    uint64_t vital;     /* the latest MSeq that matters to it */
    uint64_t reported;  /* what the peer has been told of `consumed` */
    size_t report_step; /* consuming this much calls for an update */
    size_t window;      /* of its writing */
    size_t fair_share;
    unsigned burst; /* calls of send() since the program last read */
    unsigned owed;
    __be16 far_number;
    uint16_t number;
    bool is_sendable; /* it takes payload, if there is room */
    bool has_news;    /* beyond offsets, for `base` */
    struct ears ears;
    _Atomic uint32_t pulse;
    struct list_node active;
    struct list_node sender;
    struct list_node waiter;

    size_t first_window;
    size_t asked_window;  /* a larger one, until it is answered */
    size_t wanted_window; /* what the other end has asked for, or 0 */
    struct meter meter;
    uint64_t heard; /* the peer's MSeq when `is_travelling` was last worked out */

    enum reason fate; /* once it has failed */
    bool is_joined;   /* it knows `far_number`, or has been refused */
    bool is_aborted;  /* this end has sent AbortConn */
    bool is_forsaken; /* the other end has */
    bool is_destroyed;
    bool hung_up;
    bool was_delivered; /* when it failed */
    bool sending_over;  /* a DisConn has been posted, or the bytes reclaimed */
    bool is_stranded;   /* the bytes from `posted` on will never be sent */
    bool peer_done;     /* a DisConn has arrived */
    bool is_reclaimed;
    bool is_refused; /* a larger window, so it asks no more until it has been idle */

    /* Zero copy, as the writer. */
    bool weighs_cost;   /* since the user has not set `zcopy_threshold` */
    bool was_cut_short; /* the latest large write, by enough for another */
    unsigned small_writes;
    size_t offered; /* bytes of the program's after `posted`, still to be fetched or declined */
    size_t lent;    /* the same of the shelf's, which end at `out.to` */
    uint64_t awaits_sink_until; /* or 0 */
    uint64_t written_from;      /* the offset of the latest RDMA Write */
    uint32_t cancelled_at;      /* what a SinkCancelAck has to name */
    struct retry sink_retry;
    struct extent target; /* of the other end's SinkAvail; empty if there is none */
    struct source source;
    struct shelf shelf;
    struct retry shelf_retry;
    struct pace pace;
    struct cost write_cost; /* this and `read_cost` are the socket's */

    /* And as the reader. */
    size_t fetched;    /* what an RdmaRdCompl has yet to tell */
    size_t duplicates; /* so many bytes of Data will repeat what has been fetched */
    uint64_t declined_at;
    uint64_t advert_count;
    struct adverts adverts;
    struct data_sink sink;
    struct cost read_cost;

    struct mailbox *mailbox;
    struct mailbox mail_taken;
    struct far_mailbox far_mailbox;
    uint32_t shown_controls; /* the end of those in `controls_in` that `base` knows of */
    struct controls controls_in;
    struct controls controls_out;
    struct store in;
    struct store out;
};
