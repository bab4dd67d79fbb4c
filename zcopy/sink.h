/* The reader's side of zero copy: a program's buffer, which RDMA Reads or the peer's Write fill. */
#pragma once

#include "link/channel.h"
#include "zcopy/adverts.h"
#include "zcopy/pace.h"
#include "zcopy/pin.h"

enum sink_stage {
    STAGE_READING,
    STAGE_OFFERED, /* the peer may write to it */
    STAGE_SETTLED, /* the peer has, or never will */
};

struct data_sink {
    struct transfer *transfer; /* the open one, if any */
    enum sink_stage stage;
    struct pin pin;
    struct extent extent; /* its bytes, and where Reads find them */
    size_t requested;
    size_t filled;
    unsigned reads; /* in flight */
    bool unchecked; /* see sink_read() */

    bool declines;  /* the rest of the adverts, when this fetch has ended */
    bool is_urgent; /* something waits for the offer to end */
    struct pace pace;
    unsigned small_fetches; /* in a row */
    unsigned tries;         /* offers that may yet be made in vain */
};

/* Adds what Reads it can to the pair's batch. True once the buffer is full and none is left. */
bool sink_read(struct data_sink *sink, struct pair *pair, uint32_t cookie);

/* Ends the transfer, with its `filled` bytes. The card must be done with the buffer. */
void sink_close(struct data_sink *sink, struct cost *cost);
