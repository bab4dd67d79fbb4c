/*
 * A link carries one connection's payload, both ways, and the notes by which the two streams agree
 * on where the payload goes. It knows nothing of the TCP socket.
 *
 * Offsets count a direction's bytes on this link, from 0. The stream serialises all calls on a link
 * with the connection's lock, from whichever thread, and none of them blocks or is a cancellation
 * point. They may change errno. Nothing that the peer sends or writes is trusted.
 */
#pragma once

#include "base/cursor.h"
#include "base/reason.h"
#include "base/record.h"

#include <stdbool.h>
#include <stdint.h>

struct link;
struct task;

/*
 * Notes arrive in order, whatever the state of the window. A note never overtakes payload: when it
 * is taken, `arrived` covers all that send() had accepted before it was posted.
 */
struct note {
    uint32_t type; /* enum note_type, or anything at all from a bad peer */
    uint64_t value[3];
};

/* docs/stream-protocol.md says what these mean. Numbers cross links: only append. */
enum note_type {
    NOTE_OFFER = 1,
    NOTE_SAMPLE,
    NOTE_SAMPLE_MISSED,
    NOTE_DIGEST,
    NOTE_PROOF,
    NOTE_SECRET,
    NOTE_SHIFT,
    NOTE_READY,
    NOTE_SHUTDOWN, /* no payload follows either of these two, and they carry no values */
    NOTE_CLOSE,
    NOTE_STOP,
    NOTE_RESUMED,
    NOTE_HAND_BACK,
};

/* A stream never has more notes than this on their way, so more is a protocol error. */
#define LINK_NOTES_MAX 16

/* What a caller cares about. Every wake-up also covers notes and failure. */
enum {
    LINK_IN = 1,        /* more bytes, an advert, or the end of a fetch */
    LINK_OUT = 2,       /* `writable`, or the end of a loan */
    LINK_DELIVERY = 4,  /* `delivered`; asking for it also brings `released` up to date */
    LINK_UNATTENDED = 8 /* whatever the link itself needs done while the program is elsewhere */
};

enum link_take {
    LINK_CONSUME,
    LINK_PEEK,
    LINK_DISCARD, /* consume, and advance the cursor, but write nothing */
};

/* A program's buffer in the hands of the link, which updates this from any call until it ends. */
struct loan {
    char *base;
    size_t length; /* the link may lower it when the loan opens */
    size_t done;   /* bytes moved, from `base` on; already counted in `sent` or `consumed` */
    bool open;     /* once false, neither the link nor the peer can reach the buffer */
};

struct link_ops {
    /*
     * Takes in what has happened and updates the fields of struct link, at least those that `wants`
     * names. It makes no system call if nothing has.
     */
    void (*progress)(struct link *link, unsigned wants);

    /*
     * Accepts as many bytes as can be delivered, and kept for reclaim(), with no help from the
     * peer's program. It accepts at least one if `writable`; if it leaves any, `writable` is false.
     */
    size_t (*send)(struct link *link, struct cursor *from);

    /* Takes up to `arrived` - `consumed` bytes, also after a failure. */
    size_t (*receive)(struct link *link, struct cursor *to, enum link_take take);

    /*
     * Short cuts for one buffer, with the effect of link_send_buffer() and link_receive_buffer().
     * The first send after a receive may go on what that receive saw of the peer.
     */
    size_t (*send_buffer)(struct link *link, const char *bytes, size_t length);
    size_t (*receive_buffer)(struct link *link, char *to, size_t room);

    /* Sends now what was held back for merging. Called when `holding`, before a thread waits. */
    void (*flush)(struct link *link);

    /* Never fails and never waits: a note that has no room yet is queued. Closes no loan. */
    void (*post)(struct link *link, const struct note *note);

    /* False, with `has_notes` cleared, if there is none. Notes outlive a failure. */
    bool (*take_note)(struct link *link, struct note *note);

    /*
     * Makes `fd` readable at the next event that `wants` names. Requests add up until drain().
     * The caller then calls progress() and looks once more before it sleeps.
     */
    void (*arm)(struct link *link, unsigned wants);

    /* Empties `fd`. True if it had rung, in which case every earlier arm() may be spent. */
    bool (*drain)(struct link *link);

    /*
     * Ends sending for good. Closes an open lend(), counting all of it as sent, and copies the
     * bytes from offset `from`, which lies from `released` to link_extent(), so that they end at
     * `end`. Works after a failure. Notes can still be posted. A NULL `end` drops the bytes.
     */
    void (*reclaim)(struct link *link, uint64_t from, char *end);

    /*
     * Zero copy; all four are NULL on a link that has none.
     *
     * lend() offers the peer a buffer of at least `lend_threshold` bytes. False means: use send().
     * While the loan is open the link is not `writable`. It ends by itself, perhaps short, if the
     * peer declines, is not reading or lends too. recall() ends it as soon as can be.
     *
     * fetch() reads `advertised` bytes into a buffer, once `arrived` equals `consumed`. That loan
     * ends in bounded time without the peer's program, and moves both offsets on. False means that
     * the link has declined the advert, as decline() does, and its bytes will arrive as copies.
     */
    bool (*lend)(struct link *link, struct loan *loan);
    void (*recall)(struct link *link);
    bool (*fetch)(struct link *link, struct loan *loan);
    void (*decline)(struct link *link);

    /*
     * On the service thread, each time `task` runs: does what is due by `now`, and asks for its
     * next time with service_wake_at(). Returns whether a sleeper may now have something to see
     * that `fd` will not announce. May be NULL.
     */
    bool (*tend)(struct link *link, uint64_t now);

    /* Gives the link up: sets `failure`, closes an open fetch(), and lets the peer know if it can.
     */
    void (*fail)(struct link *link, enum reason reason);

    /* On the service thread, with no loan open. The peer sees REASON_LINK_FAILED. */
    void (*destroy)(struct link *link);
};

#define LINK_IDENTITY_SIZE 16

struct link {
    const struct link_ops *ops;

    /* The link keeps these up to date. */
    uint64_t arrived;    /* receive() can take the bytes below this */
    uint64_t consumed;   /* and has taken those below this */
    uint64_t sent;       /* accepted by send(), or moved by lend() */
    uint64_t released;   /* the peer's program is known to have consumed the bytes below this */
    size_t advertised;   /* bytes after `arrived` that wait for fetch() or decline() */
    struct loan *lent;   /* the open lend(), if any */
    uint64_t lent_from;  /* the offset of its first byte */
    bool writable;       /* a fair share of the window is free, as for POLLOUT */
    bool holding;        /* see flush() */
    bool urgent;         /* see `no_delay` */
    bool has_notes;      /* see take_note() */
    bool delivered;      /* all that was sent or posted would outlive this process */
    enum reason failure; /* set only after all that did arrive has been taken in; final */

    /* Fixed when the link is made. */
    int fd;
    enum carrier carrier;
    enum path copy_path;
    size_t lend_threshold; /* SIZE_MAX if it does not lend */
    size_t receive_window; /* the most that `arrived` can be ahead of `consumed` */
    size_t reclaim_limit;  /* the most that reclaim() can give */

    /*
     * True if the meeting has shown that the peer owns the far TCP socket, and if whatever is sent
     * or posted is there for the peer at once and survives any failure.
     */
    bool local;
    uint8_t
        identity[LINK_IDENTITY_SIZE]; /* if not local: equal at both ends, and on no other link */
    char device[RECORD_DEVICE_SIZE];

    /* Set by the stream before its first call. Waking it, from any thread, leads to tend(). */
    struct task *task;

    /*
     * The program's TCP_NODELAY, which the stream keeps up to date; on setting it, it flushes.
     * Bytes are then held only for want of credit. While any are, the link is `urgent` and has
     * woken `task`: the service thread must watch `fd`, even if the program has been doing so.
     */
    bool no_delay;
};

/* The offset up to which the peer may have consumed. */
static inline uint64_t link_extent(const struct link *link)
{
    return link->lent ? link->lent_from + link->lent->length : link->sent;
}

/* progress() and send(). Sends nothing while there is a note, a failure or a loan. */
static inline size_t link_send_buffer(struct link *link, const char *bytes, size_t length)
{
    struct cursor from = cursor_of(bytes, length);

    link->ops->progress(link, LINK_OUT);
    return link->has_notes || link->failure || link->lent ? 0 : link->ops->send(link, &from);
}

/* receive(), after a progress(). Takes nothing while there is a note, a failure or an advert. */
static inline size_t link_take_into(struct link *link, char *to, size_t room)
{
    struct cursor rest = cursor_of(to, room);

    if (link->has_notes || link->failure || link->advertised || link->arrived == link->consumed)
        return 0;
    return link->ops->receive(link, &rest, LINK_CONSUME);
}

static inline size_t link_receive_buffer(struct link *link, char *to, size_t room)
{
    /* Looking for more takes a cache line away from the writer. */
    link->ops->progress(link, link->arrived - link->consumed < room ? LINK_IN : 0);
    return link_take_into(link, to, room);
}
