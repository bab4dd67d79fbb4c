/* The two ends that the tests of a channel work on. `a` listens and `b` calls. */
#pragma once

#include "tests/link/flow.h"
#include "tests/unit/unit.h"

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

static struct end a, b;

static inline void open_link(void)
{
    ends_describe(&a, &b);
    CU_ASSERT_FATAL(ends_connect(&a, &b));
}

static inline void close_link(void)
{
    end_close(&a);
    end_close(&b);
    ends_forget_peers();
}

static inline enum reason failure_of(struct end *end)
{
    CALL(end, progress, CHANNEL_IN);
    return LOOK(end, channel->failure);
}

static inline uint64_t released_of(struct end *end)
{
    CALL(end, progress, CHANNEL_DELIVERY);
    return LOOK(end, channel->released);
}

/* For a test that expects no failure. */
static inline void close_sound_link(void)
{
    CU_ASSERT_EQUAL(failure_of(&a), REASON_NONE);
    CU_ASSERT_EQUAL(failure_of(&b), REASON_NONE);
    close_link();
}

/* One call of send(), with the bytes that come next. */
static inline size_t send_some(struct end *end, size_t length)
{
    struct cursor from = cursor_of(flow_bytes(LOOK(end, channel->sent)), length);

    CALL(end, progress, CHANNEL_OUT);
    return CALL(end, send, &from);
}

/* Waits for `length` bytes, takes them, and checks them. */
static inline bool take_exactly(struct end *end, size_t length, enum channel_take take)
{
    static char buffer[MIB];
    const uint64_t offset = LOOK(end, channel->consumed);
    struct cursor to = cursor_of(buffer, length);

    return AWAIT(end, CHANNEL_IN, channel->arrived - channel->consumed >= length) &&
           CALL(end, receive, &to, take) == length &&
           (take == CHANNEL_DISCARD || memcmp(buffer, flow_bytes(offset), length) == 0);
}

static inline bool passes(struct end *from, struct end *to, size_t length)
{
    return AWAIT(from, CHANNEL_OUT, channel->writable) && send_some(from, length) == length &&
           take_exactly(to, length, CHANNEL_CONSUME);
}

/* Leaves less than a fair share of the window, which a reader that is elsewhere never frees. */
static inline bool fill_window(struct end *end, size_t write_size)
{
    const struct sdp_channel *const own = sdp_channel_of(end->channel);

    while (LOOK(end, channel->sent - channel->released) <= own->window - own->fair_share) {
        if (!AWAIT(end, CHANNEL_OUT, channel->writable))
            return false;
        send_some(end, write_size);
        CALL(end, flush);
    }
    return true;
}

static inline void post(struct end *end, uint32_t type, uint64_t value)
{
    const struct control_message message = {type, {value, ~value, value + 1}};

    CALL(end, post, &message);
}

static inline bool next_control_is(struct end *end, uint32_t type, uint64_t value)
{
    struct control_message message;

    return AWAIT(end, CHANNEL_IN, channel->has_control) && CALL(end, take_control, &message) &&
           message.type == type && message.value[0] == value && message.value[1] == ~value &&
           message.value[2] == value + 1;
}
