/*
 * The state of a connection's two directions. docs/stream-protocol.md has the tables. "TCP offsets"
 * count all bytes of the kernel's stream, as its counters do; "link offsets" are link.h's.
 */
#pragma once

#include "link/link.h"
#include "stream/spill.h"

#include <endian.h>
#include <sys/socket.h>

#define NOWHERE UINT64_MAX

/* Comes first in the TCP stream after a link has died, and says where the replay starts. */
struct replay_record {
    uint64_t marker[2]; /* little-endian */
    uint64_t from;      /* little-endian; a link offset */
};

/* Crosses the TCP stream once, to tie a link to the TCP peer. All numbers are little-endian. */
struct proof_bytes {
    uint64_t tag; /* the keyed hash of `identity` under `secret` */
    uint8_t identity[LINK_IDENTITY_SIZE];
    uint64_t secret[2];
};

enum rx_state {
    RX_TCP,      /* not offered yet: a thread may be asleep in the kernel */
    RX_OFFERED,  /* the writer may shift at any time */
    RX_LINK,     /* TCP up to `tcp_end`, then the link */
    RX_STOPPED,  /* frozen at `taken`, until the writer says how it goes on */
    RX_ORPHANED, /* the link is over, and a replay record may come at `tcp_end` */
    RX_BACK,     /* TCP up to `tcp_end`, then `leftover`, then TCP less `skip` */
    RX_CLOSED,   /* the program will not read again */
};

struct rx {
    enum rx_state state;
    uint64_t tcp_read;
    uint64_t tcp_end;
    uint64_t taken;      /* link offset up to which bytes were consumed or are in `leftover` */
    uint64_t plain_from; /* link offset at which a replay without a record starts, or NOWHERE */
    uint64_t skip;       /* replayed bytes that were already consumed */
    uint64_t marker[2];
    uint64_t proof_at; /* the TCP offset at which `proof` is expected, or NOWHERE */
    uint64_t doubt_until;
    uint64_t asked_at; /* where the writer wants to put a proof, while `asked_until` is set */
    uint64_t asked_until;
    struct proof_bytes proof; /* without its secret */
    struct spill leftover;
    enum path leftover_path;
    bool shut;          /* by the program */
    bool writer_shut;   /* NOTE_SHUTDOWN has come */
    bool writer_closed; /* NOTE_CLOSE has come */
    bool ended;         /* the end of the stream follows what is here, whatever the kernel says */
    bool fin_seen;
    bool fetching;
    bool stop_wanted;
};

enum tx_state {
    TX_TCP,
    TX_HELD_FOR_PROOF, /* writes gather in `backlog` until the reader says NOTE_READY */
    TX_HELD_FOR_SHIFT,
    TX_LINK,
    TX_CLOSED, /* NOTE_CLOSE is posted: only a dead link still leads to a replay */
    TX_BACK,
};

struct tx {
    enum tx_state state;
    uint64_t tcp_written; /* valid from the first NOTE_SAMPLE on */
    uint64_t marker[2];
    uint64_t hold_until;
    uint64_t
        doomed_until;     /* the reader has closed with bytes unread, and its reset is on its way */
    uint64_t refused_at;  /* the link offset at which a non-blocking write last found no room */
    size_t precounted;    /* of a loan that ended in a replay; see tx_count_loan() */
    struct spill backlog; /* goes out before any new byte */
    char *hold_end;       /* how far writes may extend the backlog while they are held */
    struct linger linger; /* the program's, while `guarded` */
    bool guarded;         /* this process's death would reset the connection */
    bool offered;
    bool blocked; /* a write or a poll has found no room since the last edge */
    bool shut;    /* by the program */
    bool shut_posted;
    bool shut_done; /* in the kernel */
    bool closing;
};

#define SAMPLE_SIZE 16

/* A few bytes of the TCP stream, noted as they pass. */
struct sample {
    uint64_t at;
    uint64_t nonce[2];
    size_t filled;
    uint8_t bytes[SAMPLE_SIZE];
    bool open;
};

enum proof_stage {
    PROOF_UNBEGUN,
    PROOF_SAMPLING,
    PROOF_DIGEST_MATCHED,
    PROOF_SENT,
};

struct proof {
    enum proof_stage stage; /* of this end as the writer */
    unsigned misses;
    uint64_t deadline;
    struct sample written;
    struct sample read;
    struct proof_bytes own;
    bool digest_given;
    bool trusted;
};
