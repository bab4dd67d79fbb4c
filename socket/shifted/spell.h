/* A socket's time off TCP: its stream, that stream's channel, and the bytes between carriers. */
#pragma once

#include "link/channel.h"
#include "socket/core/socket.h"
#include "socket/core/upkeep.h"
#include "stream/stream.h"

/* A peer whose process is running answers much sooner, even on a busy host. */
#define SPELL_ANSWER_PATIENCE (100 * MILLISECOND)

/* Longer than a channel takes to find that it is dead. */
#define SPELL_VERDICT_TIME ((settings.link_timeout_ms + 700) * MILLISECOND)

/* Always free in front of the backlog, for a proof or a record. */
#define SPELL_PREFIX_ROOM sizeof(struct proof_bytes)

/* See audit.h. */
struct audit {
    uint64_t last_write; /* in ticks; 0 sends the next write through audit_write() in full */
    uint64_t least_gap;  /* after which a write is checked */
    uint64_t gaps;       /* all that have gone unchecked since the last check, ORed */
    uint64_t signature;
    unsigned checks_left;
};

/* In ticks, and a power of two. A write to TCP takes about 2 us, and a check a quarter of that. */
#define AUDIT_TOO_BRIEF 1024

/* Whether a write since the last check might have come after a hidden one. */
static inline bool audit_is_unsure(const struct audit *audit)
{
    return audit->gaps >= AUDIT_TOO_BRIEF;
}

/* A linger time of 0, so that this process's death resets the connection. */
struct guard {
    struct linger linger; /* the program's, while `is_on` */
    bool is_on;
    bool covers_burst; /* the channel may lose what has been written of late */
    uint64_t sent;     /* its offset, when the service last looked */
    uint64_t review_at;
    uint64_t sent_at;
};

/* Memory that is mapped when it is needed. */
struct area {
    char *base;
    size_t size;
};

/* Accepted bytes that no carrier has: first `overhead`, then `replayed`, then held ones. */
struct backlog {
    char *head;
    char *tail;
    size_t overhead;
    size_t replayed;
    struct area area;
    char prefix[SPELL_PREFIX_ROOM]; /* in its place, while there is none */
};

/* A copy of the channel's unread bytes, from offset `from` on. */
struct spare {
    struct area area;
    uint64_t from;
    size_t length;
};

/* See activity.h. */
struct activity {
    uint64_t sent; /* the channel's offsets at the last sample */
    uint64_t arrived;
    uint64_t adverts; /* when the channel ended */
    uint64_t busy_since;
    uint64_t inspected_at; /* by a thread that polls */
    unsigned empty_looks;
    bool has_slept; /* a thread has, on a lane or the pulse, since the service last saw it busy */
    bool is_sparse; /* it pauses too briefly for idling to pay */
};

/* See stall.h. */
struct stall {
    uint64_t since; /* or 0 */
    uint64_t progress_at;
    uint64_t sent; /* the channel's offsets at the last check */
    uint64_t released;
    uint64_t consumed;
    uint64_t full_at;    /* the offset at which the window was last found full */
    uint64_t refused_at; /* the same for a non-blocking write, plus 1 */
    bool owes_edge;      /* a write or a poll has found no room since the last one */
};

/* See neglect.h. */
struct neglect {
    uint64_t received; /* bytes, at the last check */
    uint64_t since;    /* when something was found waiting, or 0 */
    uint64_t until;    /* when it was last found */
    uint64_t earlier;  /* how long bytes have waited in the turns before */
    size_t overdue;    /* bytes that are still there after a while */
    bool was_awaited;  /* a wait has looked for input since the last read */
};

/* See attend.h. */
struct attention {
    unsigned armed_for;
    unsigned dozers; /* see doze.h */
    bool is_vacating;
    bool is_relaying; /* a waiter has no lane, so the service must pass the news on */
    bool is_present;  /* the service is at work, and will see for itself what is left to do */
};

/* How much must go as soon as stream_may_part(). */
enum haste {
    HASTE_NONE,
    HASTE_CHANNEL,
    HASTE_ALL,
    HASTE_NOW, /* all, whatever the stream says */
};

/* An advert of the program's buffer. A replay may close it, and has then counted its bytes. */
struct advert {
    struct transfer transfer;
    bool is_counted;
};

struct spell {
    struct channel *channel; /* NULL once it is destroyed */

    /* What the last look left: see stream.h. */
    bool is_steady;
    bool reads_channel; /* it is steady, and the next byte comes from the channel */
    size_t copy_limit;  /* while it is steady and writes to the channel: the most for one copy */
    enum sink sink;
    uint32_t outlook;
    unsigned asks; /* of the next look: see perform.h */

    enum path path;
    enum carrier carrier;
    uint64_t *counts[2]; /* the record's, for `path` */
    uint64_t *consumed;  /* where a relative would find the channel's, if this process died */
    struct audit audit;

    bool has_shifted;
    bool has_shut_reading;  /* in the kernel too */
    bool had_announced_fin; /* when the program aborted */
    bool is_inherited;      /* from a relative */
    bool has_sent;          /* since a thread last waited */
    bool is_lost;           /* it has been reset for want of an area */
    enum haste haste;
    struct transfer *fetch;
    struct advert *advert; /* until its writer has counted it, which may be after it has closed */
    uint64_t began;
    uint64_t asked_at;
    uint64_t round_trip;     /* the least time that READY has taken, or 0 */
    uint64_t bypassed_since; /* by bytes that TCP has brought after the offer */
    uint64_t transit_until;
    uint64_t replay_due; /* see spell_may_part() */
    uint64_t close_by;
    uint64_t due[TIMER_COUNT];

    struct guard guard;
    struct backlog backlog;
    struct spare spare;

    struct activity activity;
    struct stall stall;
    struct upkeep upkeep;
    struct neglect neglect;
    struct attention attention;
    uint64_t unshared;
    struct stream stream;
};

/* How many the process has. */
extern _Atomic size_t spell_count;

struct spell *spell_new(void);

/* Both are false if memory is short. The second makes room at each end of the backlog. */
bool spell_make_spare(struct spell *spell, size_t length);
bool spell_extend_backlog(struct spell *spell, size_t before, size_t after);

/* Empties it, and gives its memory back. */
void spell_drop_backlog(struct spell *spell);

void spell_free(struct spell *spell);
void spell_after_fork(void);

void spell_set_guard(struct socket *sock, bool is_wanted);

/* How long the peer's library may take to answer, if its process is running. */
uint64_t spell_answer_time(const struct spell *spell);

/* `stall_timeout_ms`, or more where round trips are slow. */
uint64_t spell_patience(const struct spell *spell);

/* Until the record names the carrier, no call takes the channel at its first try. */
static inline bool spell_is_on_record(const struct socket *sock)
{
    return sock->stats.record->carrier == sock->spell->carrier;
}

/* Payload has passed it. */
static inline void spell_put_on_record(struct socket *sock)
{
    sock->stats.record->carrier = (uint8_t)sock->spell->carrier;
}

static inline bool spell_has_channel(const struct spell *spell)
{
    return spell && spell->stream.channel == CHANNEL_UP;
}

static inline size_t spell_backlog(const struct spell *spell)
{
    return (size_t)(spell->backlog.tail - spell->backlog.head);
}

static inline bool spell_is_fetching(const struct spell *spell)
{
    return spell->fetch && spell->fetch->open;
}

/* Both ends have shut their writing down, so that on TCP the connection would be over. */
static inline bool spell_has_both_ends(const struct socket *sock)
{
    const struct rx *rx = &sock->spell->stream.rx;

    return sock->shut[WRITING] && (rx->writer_has_shut || rx->has_fin);
}

/* Bytes that were readable before should be so afterwards, which is worth a moment's wait. */
static inline bool spell_may_part(const struct spell *spell)
{
    return stream_may_part(&spell->stream) &&
           (spell->replay_due == 0 || !spell->channel || spell->stream.rx.state == RX_BACK);
}

/* The writer's process seems to be gone, and all its bytes read, so no record will come. */
static inline bool spell_is_forsaken(const struct spell *spell)
{
    const struct stream *stream = &spell->stream;

    return stream->rx.state == RX_ORPHANED && stream->view.hung_up &&
           stream->rx.position >= stream->rx.end && stream_has_sent_all(stream);
}

/* Bytes that the program has yet to read, and that the kernel does not have. */
static inline uint64_t spell_unread(const struct spell *spell)
{
    const struct rx *rx = &spell->stream.rx;

    if (rx->state == RX_CHANNEL)
        return spell->channel->arrived - spell->channel->consumed + spell->channel->advertised;
    return rx->state == RX_ORPHANED || source_needs_spare(rx) ? rx->end - rx->position : 0;
}

/* On a lossless channel the hold for a proof takes no bytes, and usually lasts one round trip. */
static inline bool spell_is_between_sinks(const struct spell *spell)
{
    const struct stream *stream = &spell->stream;

    return spell->sink == SINK_NONE || (spell->sink == SINK_HOLD && stream->terms.lossless &&
                                        stream->tx.state != TX_HELD_FOR_SHIFT);
}
