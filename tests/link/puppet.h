/*
 * A peer whose other end, completions, clock, service thread and watch on memory are all in the
 * test's hands: nothing happens but by a call. It runs on the simulated card, and aborts if a rule
 * of SDP is broken.
 */
#pragma once

#include "sdp/service/greeting.h"
#include "tests/simcard/simcard.h"

#define PUPPET_CHANNELS 4
#define PUPPET_SOURCES 32
#define PUPPET_MESSAGE_MAX ((size_t)32 << 10)
#define PUPPET_ADVERT_MAX ((size_t)2 << 20)

/* The sizes of one end's receive buffers, as its last ChRcvBufAck gave them. */
struct puppet_sizes {
    size_t now;
    size_t next;
    uint32_t next_from;
};

struct puppet {
    struct sdp_peer *peer;
    struct channel *channel; /* the one that it speaks of; at first the latest */
    struct channel *channels[PUPPET_CHANNELS];
    uint64_t now; /* what clock_now() gives */
    bool has_misbehaved;
    struct span watched; /* the memory that is cached, and so exposed through windows */

    /* What goes into its next message. */
    uint8_t flags;
    uint16_t bufs;
    bool withholds_credits;
    uint32_t mseq;
    uint32_t heard;
    uint32_t consumed;
    uint8_t chunk_flags;

    uint32_t granted; /* the last MSeq that it may send */
    uint32_t limit;   /* and that it may be sent */
    struct puppet_sizes own_sizes;
    struct puppet_sizes far_sizes;

    struct puppet_tally {
        unsigned messages;
        unsigned chunks[256];  /* by MID */
        uint32_t amounts[256]; /* the latest, of those that have one */
        uint32_t offsets[256]; /* the latest, as are the flags */
        uint8_t flags[256];
        uint64_t payload;
        struct extent sources[PUPPET_SOURCES]; /* the latest SrcAvails, by their count */
        struct extent sink;                    /* and the latest SinkAvail */
    } tally;

    /* For a test in which the program of `channel` writes puppet_bytes(). */
    uint64_t position; /* of the next byte of Data */
    bool has_wrong_bytes;
};

extern struct puppet puppet;

/* Aborts, naming the rule, unless it is `kept`. */
void puppet_require(bool kept, const char *rule);

/*
 * Connects, with no Hello yet. `damage`, unless NULL, is XORed with the puppet's greeting, and if
 * that makes it unusable this says why. Call puppet_close() whatever the result.
 */
enum reason puppet_open(bool calls, bool iwarp, const struct greeting *damage);
void puppet_close(void);

void puppet_say_hello(void);

/* Adds a channel. False if the peer has failed. */
bool puppet_join(uint32_t window);

/* Writes a correct message of one chunk, for the whole peer if `channel` is NULL. Gives its length.
 */
size_t puppet_compose(uint8_t *message, struct channel *channel, uint8_t mid, const void *body,
                      size_t length);

/* The largest body that the next message can have. */
size_t puppet_room(void);

/* Sends a correct message, unless it has no credit or room. Nobody looks at it yet. */
bool puppet_post(struct channel *channel, uint8_t mid, const void *body, size_t length);

/* The same for `puppet.channel`, whose program then takes it in. */
bool puppet_say(uint8_t mid, const void *body, size_t length);

/* Sends any bytes, even where the card has no room for them. */
void puppet_deliver(const void *message, size_t length);

/* The bytes that belong at `offset` of any direction. PUPPET_ADVERT_MAX of them can be read. */
const char *puppet_bytes(uint64_t offset);

/* The body of a SrcAvail of those bytes, with the first of them. */
struct WIRE puppet_advert {
    struct avail advert;
    char first;
};

struct puppet_advert puppet_advert(uint64_t offset, uint32_t length);

/* The body of a SinkAvail, of its one buffer. */
struct avail puppet_sink(uint32_t length);

/* Reads from an advert into that buffer, or writes puppet_bytes() to an offer. */
void puppet_read(const struct extent *source, uint64_t offset, size_t length);
void puppet_write(const struct extent *sink, size_t length);

/* Whether that buffer starts with the bytes that belong at `offset`. */
bool puppet_holds(uint64_t offset, size_t length);

/* Where the closing messages of `puppet.channel` land. */
const struct mailbox *puppet_mailbox(void);

/* Completes up to `count` of the peer's requests. */
void puppet_complete(unsigned count);

/* Has the card fail the peer's queue pair. */
void puppet_break(enum ibv_wc_status status);

/* As rdma_cm would. */
void puppet_announce(enum cm_event_type type);

/* Moves time on, and runs the peer's task if the service thread would. */
void puppet_wait(uint64_t time);
