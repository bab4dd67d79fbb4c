/* One end of an SDP connection: the state that the files of this folder share. */
#pragma once

#include "base/clock.h"
#include "bcopy/inbox.h"
#include "bcopy/outbox.h"
#include "link/link.h"
#include "rdma/pair.h"
#include "sdp/wire.h"
#include "zcopy/sink.h"
#include "zcopy/source.h"

#include <stdatomic.h>

#define NOTE_QUEUE (2 * LINK_NOTES_MAX)
#define POLL_BATCH 16

/* A request is often written in two or three parts, none of which should wait. */
#define BURST_UNMERGED 3

/* A message's header, and all the rest of one that goes inline. */
union slot {
    union header header;
    char bytes[PAIR_INLINE_MAX];
};

/* The registered memory that headers and notes are sent from. */
struct stationery {
    union slot slots[PAIR_SEND_SLOTS];
    struct wire_note notes[NOTE_QUEUE];
    struct hello hello;
    char padding[PAIR_PACKET_MAX - sizeof(struct bsdh) - sizeof(struct hello)];
    uint64_t probe; /* the only bytes here that the peer can reach */
};

/* What is waiting for a credit or a send slot. */
enum {
    OWE_HELLO = 1 << 0,
    OWE_RD_COMPL = 1 << 1,
    OWE_SEND_SM = 1 << 2,
    OWE_CANCEL = 1 << 3,
    OWE_HELD = 1 << 4,     /* the held bytes, as soon as credits are plenty */
    OWE_HELD_NOW = 1 << 5, /* the held bytes, on the credits that were kept for them */
    OWE_NOTES = 1 << 6,
    OWE_REPORT = 1 << 7, /* `consumed` */
    OWE_PROBE = 1 << 8,
};

/* All are MSeq values, which wrap. */
struct sequence {
    uint32_t sent;
    uint32_t limit;     /* the last that the peer has a buffer for */
    uint32_t vital;     /* the latest that was more than an update */
    uint32_t confirmed; /* the latest that is known to have reached the peer's memory */
    uint32_t received;
    uint32_t granted; /* the last that the peer has been told it may send */
};

struct note_queues {
    struct note taken_in[LINK_NOTES_MAX];
    uint32_t first_in;
    uint32_t end_in;
    uint32_t first_out; /* of those in the stationery that have not been sent */
    uint32_t end_out;
};

/* See timers.c. */
struct timers {
    bool ticking;
    bool merging;
    bool merged;      /* bytes have been held since the last timed flush */
    uint32_t seen;    /* a sum of counters at the last tick, to tell whether any has moved */
    uint32_t answers; /* completions that show the peer's card to be alive */
    uint32_t seen_answers;
    uint32_t seen_sent;
    uint64_t last_tick;
    uint64_t next_tick;
    uint64_t flush_at;
    uint64_t merge_period;
    uint64_t silent_for; /* while an answer was needed */
    uint64_t loan_idle_for;
    uint64_t recalled_for;
};

struct session {
    struct link link;
    struct sequence mseq;
    unsigned owed;

    /*
     * `calm` says that the link is writable and ticking, with nothing owed, offered or ended.
     * `quick_sends` is how many small messages are known to be able to go without changing that or
     * needing a flag. Every call that takes the long way works out the one and clears the other.
     */
    bool calm;
    unsigned quick_sends;

    unsigned burst;      /* calls of send() since the program last read */
    size_t window;       /* of each direction */
    size_t payload_size; /* of a full Data message */
    size_t fair_share;
    uint64_t reported; /* what the peer has been told of `consumed` */
    size_t fetched;    /* and what an RdmaRdCompl has yet to tell it */
    struct stationery *stationery;
    struct outbox outbox;
    atomic_bool broken; /* set by the service thread, which does not hold the connection's lock */
    bool calls;
    bool greeted;      /* the peer's Hello or HelloAck has come */
    bool sending_over; /* a DisConn has been posted */
    bool peer_done;    /* one has arrived */
    bool reclaimed;
    bool probing;
    bool cancelled; /* the open loan has been, or is about to be, cancelled */
    bool recalled;
    bool advert_withdrawn; /* the peer's, while a fetch was open */
    struct timers timers;
    struct pair pair;
    struct inbox inbox;
    struct source source;
    struct sink sink;
    struct note_queues notes;
    uint64_t probe_address;
    uint32_t probe_key;
    struct cm_id cm;
    char *memory;
    size_t memory_size;
    struct ibv_mr *region;
    struct ibv_mr *probe_region;
};

static inline struct session *session_of(struct link *link)
{
    return CONTAINER_OF(link, struct session, link);
}

static inline bool mseq_after(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) > 0;
}

static inline uint32_t session_credits(const struct session *session)
{
    return session->mseq.limit - session->mseq.sent;
}

static inline uint32_t session_peer_credits(const struct session *session)
{
    return session->mseq.granted - session->mseq.received;
}

/* How many more bytes the window and the credits allow. */
static inline size_t session_room(const struct session *session)
{
    const uint32_t credits = session_credits(session);

    if (UNLIKELY(credits <= KEEP_AFTER_PAYLOAD || session->link.lent || session->sending_over ||
                 (session->owed & OWE_NOTES)))
        return 0;

    const size_t by_credits = (credits - KEEP_AFTER_PAYLOAD) * session->payload_size;
    const size_t by_window = session->window - (session->link.sent - session->link.released);

    if (UNLIKELY(by_credits <= session->outbox.held))
        return 0;
    return min_size(by_window, by_credits - session->outbox.held);
}

/* Whether a write may be held back for the sake of those that follow. */
static inline bool session_merges(const struct session *session)
{
    return session->burst >= BURST_UNMERGED && !session->link.no_delay;
}

static inline bool session_is_delivered(const struct session *session)
{
    return session->outbox.held == 0 && !(session->owed & (OWE_NOTES | OWE_RD_COMPL)) &&
           !mseq_after(session->mseq.vital, session->mseq.confirmed);
}

/* session.c: life and death. */

enum purpose {
    PURPOSE_ANSWER,
    PURPOSE_CALL,   /* most calls go to peers without Shunt, so it only checks that it could pin */
    PURPOSE_REFUSE, /* a call that only bears a refusal: iWARP makes none without a queue pair */
};

/* Makes a session on the device of `cm`, or says why it cannot. */
struct session *session_create(const struct cm_id *cm, enum purpose purpose, uint32_t path_mtu,
                               enum reason *reason);

/* Pins the buffers and posts the receives. */
enum reason session_pin(struct session *session);

/* Takes over the id of a connection that is up; from now on `link` is whole. */
void session_begin(struct session *session, struct cm_id *cm);

/* If an iWARP handshake is under way on `cm`, the session is freed when that has ended. */
void session_destroy(struct session *session);
void session_fail(struct session *session, enum reason reason);

/* quick.c: as in struct link_ops. */

size_t session_send(struct link *link, struct cursor *from);
size_t session_send_buffer(struct link *link, const char *bytes, size_t length);
size_t session_receive(struct link *link, struct cursor *to, enum link_take take);
size_t session_receive_buffer(struct link *link, char *to, size_t room);

/* transmit.c: everything that is sent. */

size_t session_send_any(struct session *session, struct cursor *from);
void session_flush(struct link *link);
void session_send_advert(struct session *session, const struct loan *loan, uint32_t key);

/* Sends whatever is owed and can go, and brings the link's fields up to date. */
void session_transmit(struct session *session);

/* Frees the buffers of unread payload if the peer is short of credits. */
void session_relieve_peer(struct session *session);

/* intake.c: everything that arrives. */

void session_progress(struct link *link, unsigned wants);
size_t session_receive_any(struct session *session, struct cursor *to, enum link_take take);

/* The rest of session_progress(), after a poll that gave `count` of POLL_BATCH `completions`. */
void session_take_polled(struct session *session, unsigned wants, struct ibv_wc *completions,
                         int count);

/* Reports consumption and grants credits, if that is due. Returns `length`. */
size_t session_after_consuming(struct session *session, size_t length);

/* Handles the completions that are waiting. Returns a reason to fail, or REASON_NONE. */
enum reason session_take_in(struct session *session);

/* notes.c */

void session_post(struct link *link, const struct note *note);
bool session_take_note(struct link *link, struct note *note);
bool session_notes_arrived(struct session *session, enum mid mid, const char *body, size_t length);
void session_show_notes(struct session *session);

static inline bool note_is_disconn(uint32_t type)
{
    return type == NOTE_SHUTDOWN || type == NOTE_CLOSE;
}

/* loans.c: zero copy. The functions named after messages return false for a protocol error. */

bool session_lend(struct link *link, struct loan *loan);
void session_recall(struct link *link);
bool session_fetch(struct link *link, struct loan *loan);
void session_decline(struct link *link);
void session_reclaim(struct link *link, uint64_t from, char *end);
void session_cancel_loan(struct session *session);
void session_advance_fetch(struct session *session);
bool session_src_avail(struct session *session, const struct src_avail_header *header,
                       size_t inline_length);
bool session_rd_compl(struct session *session, uint32_t length);
bool session_send_sm(struct session *session);
void session_src_avail_cancel(struct session *session);

/* timers.c */

bool session_tend(struct link *link, uint64_t now);
void session_start_ticking(struct session *session);
void session_start_merging(struct session *session);

static inline void session_keep_ticking(struct session *session)
{
    if (UNLIKELY(!session->timers.ticking))
        session_start_ticking(session);
}
