/* When a socket may next try to shift. No history is final, but a cause that recurs costs more. */
#pragma once

#include "base/reason.h"

#include <stdbool.h>
#include <stdint.h>

/* Each data call counts as at least this many bytes. */
#define BACKOFF_CALL_EFFORT 8192

/* When the first handshake begins: see forecast.h. */
enum start {
    START_OPEN,
    START_USUAL,
    START_EARLY, /* before the connection is busy */
};

struct backoff {
    uint64_t effort; /* since the last handshake began or ended */
    uint64_t calls;  /* on TCP, in all */
    uint64_t not_before;
    uint64_t delay;         /* after the last going back */
    uint64_t failure_delay; /* after the last handshake that was refused, or channel that died */
    uint64_t returned_at;
    uint64_t sparse_since; /* when `effort` began to count, if the last spell had too few calls */
    unsigned attempts;
    unsigned unanswered; /* handshakes in a row, while it was busy */
    unsigned vain_holds; /* in a row, that the reader has not caught up in */
    bool has_read;       /* in the last of `calls` */
    bool was_busy;       /* so that forecast.h has been asked */
    bool has_repaid;     /* a shift, in the sense of forecast.h */
    bool peer_is_known;  /* the other end has run under Shunt, and has not said that it is done */

    /* The safety net: see neglect.h. */
    uint64_t prompt_until; /* a read before this was woken by the replay; 0 if none is awaited */
    bool has_tripped;
    bool read_was_prompt;
    unsigned strikes;

    /* See stall.h. */
    uint64_t filled_at;
    unsigned fills;

    enum start start;
};

void backoff_after_handshake(struct backoff *backoff, enum reason reason, uint64_t now);

/* It was not this socket's turn. */
void backoff_after_skip(struct backoff *backoff, uint64_t now);

/* After a spell off TCP that lasted for `length`. `cost` is about what its handshake took. */
void backoff_after_spell(struct backoff *backoff, enum reason reason, uint64_t length,
                         uint64_t cost, uint64_t now);

/* After one that had too few calls. From then on they count only if they come briskly. */
void backoff_after_sparse_spell(struct backoff *backoff, uint64_t now);

/* Once `effort` is enough for a handshake. If it has come too slowly, the count starts again. */
bool backoff_is_brisk(struct backoff *backoff, uint64_t now);

/* Before the first handshake since the net tripped. `was_hidden` if a hidden call followed. */
void backoff_judge_trip(struct backoff *backoff, bool was_hidden, uint64_t now);

/* Whether the next handshake is one more after several that nobody has answered. */
bool backoff_is_long_shot(const struct backoff *backoff);
