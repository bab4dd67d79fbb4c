/* The two ends that the tests of a link work on. `a` listens and `b` calls. */
#pragma once

#include "tests/link/flow.h"
#include "tests/unit/unit.h"

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

static struct end a, b;

static inline void open_link(void)
{
    ends_describe(&a, &b);
    CU_ASSERT_FATAL(ends_meet(&a, &b));
}

static inline void close_link(void)
{
    end_close(&a);
    end_close(&b);
}

/* For a test that expects no failure. */
static inline void close_sound_link(void)
{
    CU_ASSERT_EQUAL(LOOK(&a, link->failure), REASON_NONE);
    CU_ASSERT_EQUAL(LOOK(&b, link->failure), REASON_NONE);
    close_link();
}

/* One call of send(), with the bytes that come next. */
static inline size_t send_some(struct end *end, size_t length)
{
    struct cursor from = cursor_of(flow_bytes(LOOK(end, link->sent)), length);

    CALL(end, progress, LINK_OUT);
    return CALL(end, send, &from);
}

/* Waits for `length` bytes, takes them, and checks them. */
static inline bool take_exactly(struct end *end, size_t length, enum link_take take)
{
    static char buffer[MIB];
    const uint64_t offset = LOOK(end, link->consumed);
    struct cursor to = cursor_of(buffer, length);

    return AWAIT(end, LINK_IN, link->arrived - link->consumed >= length) &&
           CALL(end, receive, &to, take) == length &&
           (take == LINK_DISCARD || memcmp(buffer, flow_bytes(offset), length) == 0);
}

static inline void post(struct end *end, uint32_t type, uint64_t value)
{
    const struct note note = {type, {value, ~value, value + 1}};

    CALL(end, post, &note);
}

static inline bool next_note_is(struct end *end, uint32_t type, uint64_t value)
{
    struct note note;

    return AWAIT(end, LINK_IN, link->has_notes) && CALL(end, take_note, &note) &&
           note.type == type && note.value[0] == value && note.value[1] == ~value &&
           note.value[2] == value + 1;
}
