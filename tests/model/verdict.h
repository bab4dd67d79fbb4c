/* What a move has broken, and the known limits that it has run into. */
#pragma once

#include <stdbool.h>

/* docs/stream-protocol.md explains each. */
#define EXCEPTIONS(X)                                                                     \
    X(AS_TCP, "reset: TCP would reset too")                                               \
    X(KILLED_BUSY, "reset: a writer was killed with bytes that only it had")              \
    X(OWN_BYTES, "reset: a proof, a record or an overlap met a reader that was gone")     \
    X(END_IN_DOUBT, "reset: the channel died under an END that left a gap")               \
    X(HIDDEN_WRITE, "reset: a hidden write met a hold or a replay")                       \
    X(NO_STAND_IN, "reset: a reader escaped from bytes that TCP will not bring")          \
    X(KILLED_AFTER_PARTING, "short end: a writer was killed after its reader had parted") \
    X(HIDDEN_READ, "wrong bytes: the socket closed before a hidden read was noticed")     \
    X(AWAITS_FINAL_WORD, "wait: for the final word after LEAVE")                          \
    X(AWAITS_PROOF, "wait: for the proof after READY")                                    \
    X(AWAITS_VERDICT, "wait: for TCP's verdict on a dead channel")                        \
    X(AWAITS_OVERLAP, "wait: for a replay's overlap")                                     \
    X(AWAITS_KEPT, "wait: for KEPT, after a cut that crossed a detaching STOP")           \
    X(AWAITS_ROOM, "wait: for room for bytes that no reader can keep")                    \
    X(DEADLOCK, "wait: both ends for room, over a dead channel")                          \
    X(STAYS_ORPHANED, "an idle direction stays orphaned")

enum exception {
    EXCEPTION_NONE,
#define X(name, text) EXCEPTION_##name,
    EXCEPTIONS(X)
#undef X
    EXCEPTION_COUNT
};

struct verdict {
    const char *fault; /* the first */
    bool met[EXCEPTION_COUNT];
    unsigned most_closing_messages;
    unsigned most_outstanding_messages;
    bool is_tracing;
};

extern struct verdict verdict;

static inline bool expect(bool holds, const char *fault)
{
    if (!holds && !verdict.fault)
        verdict.fault = fault;
    return holds;
}

/* A fault, unless there is an exception for it. */
void expect_exception(enum exception exception, const char *fault);

void verdict_print(void);

/* Adds to the present line of a trace. */
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
