/*
 * All the state of two programs, their streams, and the kernel and channel between them. It has no
 * pointer and no padding, so that equal worlds have equal bytes. Bytes move in words of 8, each of
 * which is kept as a token. Whatever has a direction is indexed by its writer's side.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define WORD ((size_t)8)

/* Any token below these is a small number, as in a record's offset. */
enum {
    TOKEN_PAYLOAD = 0x80, /* plus its place in the stream */
    TOKEN_SECRET = 0xc0,
    TOKEN_IDENTITY = 0xd0,
    TOKEN_MARKER = 0xe0,
    TOKEN_TAG = 0xf0,
};

struct queue {
    uint8_t length;
    uint8_t at[15];
};

/* One direction of the kernel's TCP. */
struct wire {
    struct queue words;
    uint8_t arrived; /* so many of them are in the receive buffer */
    uint8_t read;
    bool is_wide : 1;
    bool has_refused : 1;
    bool fin_is_sent : 1;
    bool fin_has_arrived : 1;
    bool reader_is_gone : 1;
};

/* One direction of the channel. */
struct leg {
    struct queue words;
    struct queue messages; /* until they are taken */
    uint8_t landed_words;
    uint8_t landed_messages;
    uint8_t consumed;
    uint8_t released;
    uint8_t closing_messages;
    bool is_unconfirmed : 1;
    bool payload_is_unconfirmed : 1;
    bool is_ended : 1;
    bool has_lost_message : 1;
};

/* The writer's transfer. */
enum advert_stage {
    ADVERT_CLOSED,
    ADVERT_OFFERED,
    ADVERT_WITHDRAWN,
    ADVERT_WRITING, /* to the reader's buffer, and the card has yet to confirm it */
    ADVERT_REVOKED, /* the next look closes it */
};

/* The reader's. */
enum sink_stage {
    SINK_CLOSED,
    SINK_READING,
    SINK_READ, /* the next look closes it */
    SINK_OFFERED,
    SINK_CANCELLED,
    SINK_SETTLED,
    SINK_REVOKED, /* as for SINK_READ */
};

/* What one end of a channel with zero copy has beyond its legs. Most names are sdp/state.h's. */
struct sdp {
    struct queue flight;   /* chunks */
    struct queue controls; /* that wait for a credit */
    uint8_t owed;
    uint8_t source; /* enum advert_stage */
    uint8_t kept;   /* the end of its own copies */
    uint8_t posted;
    uint8_t offered;
    uint8_t lent;
    uint8_t cancelled_at;
    uint8_t sink; /* enum sink_stage */
    uint8_t sink_at;
    uint8_t advertised;
    uint8_t duplicates;
    uint8_t declined_at;
    uint8_t offers;
    bool has_target : 1;
    bool has_spilled : 1;
    bool is_stranded : 1;
    bool is_reclaimed : 1;
    bool adverts_are_lent : 1;
    bool reads_shelf : 1;
    bool declines : 1;
    bool is_filled : 1;
    bool peer_is_done : 1;
};

enum link_state {
    LINK_UP,
    LINK_FAILED, /* and this end knows it */
    LINK_DESTROYED,
};

enum program {
    PROGRAM_RUNNING,
    PROGRAM_ESCAPING,
    PROGRAM_CHANGING_USER,
    PROGRAM_PLAIN, /* a holder that uses the kernel's socket itself */
    PROGRAM_CLOSED,
    PROGRAM_EXITING,
    PROGRAM_GONE, /* and so is its socket */
};

struct end {
    uint32_t stream; /* its number in a pool, or 0 for none */
    uint16_t input;  /* the same for what the next look will show of the kernel */
    uint16_t output;
    struct queue actions;
    struct queue backlog;
    uint8_t link;    /* enum link_state */
    uint8_t program; /* enum program */
    uint8_t written;
    uint8_t read;
    uint8_t spare_from;
    uint8_t spare_to;
    bool is_driving : 1;
    bool wants_input : 1;
    bool wants_output : 1;
    bool has_edge : 1;
    bool sees_hang_up : 1;
    bool owes_audit : 1;
    bool has_shut_writing : 1;
    bool has_shut_reading : 1;
    bool has_seen_end : 1;
    bool has_read_amiss : 1;
    bool has_stand_in : 1;
    bool aborts : 1;
    bool was_killed : 1;
    bool has_reset : 1;
    bool has_gone_back : 1;
    bool has_written_amiss : 1;
    bool has_written_hidden : 1;
    bool has_detached : 1;
    bool has_cut : 1;
    bool has_read_unseen : 1;
    bool owes_inspection : 1;
    bool has_stranded : 1;
};

struct world {
    struct end end[2];
    struct wire wire[2];
    struct leg leg[2];
    uint8_t events_left;
    uint8_t shifts;
    uint8_t reset_is_allowed; /* an enum exception, or 0 */
    bool is_reset : 1;
    bool is_cut : 1;
    bool has_lost_channel : 1; /* other than by the agreement of its ends */
    /* Last, so that a scenario without zero copy need not store it. */
    struct sdp sdp[2] __attribute__((aligned(8)));
} __attribute__((aligned(8)));

/* What may happen besides reads, writes, looks and timers. */
enum {
    MAY_GO_BACK = 1 << 0,
    MAY_SHUT_WRITE = 1 << 1,
    MAY_SHUT_BOTH = 1 << 2,
    MAY_CLOSE = 1 << 3, /* and then exit, which counts as no further event */
    MAY_ABORT = 1 << 4,
    MAY_ESCAPE = 1 << 5,
    MAY_CHANGE_USER = 1 << 6,
    MAY_WRITE_HIDDEN = 1 << 7,
    MAY_DIE = 1 << 8,
    MAY_CUT = 1 << 9,
    MAY_READ_HIDDEN = 1 << 10,
    MAY_GIVE_UP = 1 << 11, /* on a stopped process, which leaves a transfer open */
    MAY_ALL = (1 << 12) - 1,
    MAY_EXIT = 1 << 12, /* with the socket open; too like a close to double every scenario */
};

enum {
    ZCOPY_ADVERT = 1 << 0,
    ZCOPY_LEND = 1 << 1,
    ZCOPY_WRITE = 1 << 2,
    ZCOPY_ALL = (1 << 3) - 1,
};

/* The most words in one advert, which may go beyond the window. */
#define ADVERT_MOST 3

/* Sizes are in words. */
struct scenario {
    const char *name;
    unsigned may[2];
    unsigned walks; /* at random, in place of every order */
    bool is_lossy;
    bool is_foreign; /* lossless, but no kernel vouches for the peer */
    bool is_shifted; /* from the start */
    bool is_two_way; /* or else side 0 alone may shift */
    bool needs_digest;
    bool reader_lags; /* so that even a lossless channel's writer waits for READY */
    bool tcp_is_slow;
    bool is_exposed; /* so that a replay is cut rather than trickled */
    bool is_coarse;  /* a loop of looks is one move, and all that is in flight lands together */
    bool is_starved; /* of credits, so that each chunk waits for the other process */
    uint8_t zero_copy;
    uint8_t offers; /* of a buffer, by each reader */
    uint8_t shifts_again;
    uint8_t window;
    uint8_t receive_buffer;
    uint8_t send_buffer; /* widening adds 1 */
    uint8_t unread;      /* so many are in each shifted direction from the start */
    uint8_t writes[2];
    uint8_t events; /* so many in all */
    bool is_long;
};

extern struct scenario scenario;

void queue_add(struct queue *queue, unsigned item);
uint8_t queue_take(struct queue *queue);
void queue_prepend(struct queue *queue, const uint8_t *items, unsigned count);

uint64_t token_to_word(uint8_t token);
uint8_t token_of_word(uint64_t word);
