/* The steps from which the puppet's tests are made. The channel's program is the test itself. */
#pragma once

#include "tests/link/puppet.h"
#include "tests/unit/unit.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define WINDOW (256 << 10)

/* Runs a statement on RoCE and on iWARP, each with and without memory windows. */
#define EACH_CARD(card) for (unsigned(card) = 0; (card) < 4; (card)++)

/* The program's one buffer, and its one transfer. */
static char bytes[2 * MIB];
static struct transfer transfer;

static struct simcard_counters at_start;

static inline struct sdp_channel *own(void)
{
    return sdp_channel_of(puppet.channel);
}

static inline void let_card_answer(unsigned milliseconds)
{
    for (unsigned waited = 0; waited < milliseconds; waited++) {
        puppet_complete(PAIR_SEND_SLOTS);
        puppet_wait(MILLISECOND);
    }
}

static inline void grant(void)
{
    puppet.withholds_credits = false;
    CU_ASSERT_FATAL(puppet_post(NULL, MID_DATA, NULL, 0));
}

/* Leaves it idle, with every credit and slot, and with nothing counted. */
static inline void open_channel(bool iwarp)
{
    CU_ASSERT_EQUAL_FATAL(puppet_open(false, iwarp, NULL), REASON_NONE);
    puppet_say_hello();
    CU_ASSERT_FATAL(puppet_join(WINDOW) && puppet.channel->writable);
    own()->weighs_cost = false; /* as if the user had set `zcopy_threshold` */
    grant();
    let_card_answer(300);
    puppet.tally = (struct puppet_tally){0};
    at_start = simcard_count();
}

static inline uint64_t count_reads(void)
{
    return simcard_count().reads - at_start.reads;
}

static inline void look(unsigned wants)
{
    channel_progress(puppet.channel, wants);
}

static inline void expect_end(enum reason reason)
{
    puppet_wait(0);
    if (puppet.channel)
        look(CHANNEL_IN);
    CU_ASSERT_EQUAL(puppet.channel ? puppet.channel->failure : puppet.peer->failure, reason);
    CU_ASSERT_FALSE(puppet.has_wrong_bytes);
    puppet_close();
}

static inline size_t send_bytes(size_t length)
{
    struct cursor from = cursor_of(puppet_bytes(puppet.channel->sent), length);

    look(CHANNEL_OUT);
    return puppet.channel->ops->send(puppet.channel, &from);
}

static inline size_t receive_bytes(size_t length)
{
    struct cursor to = cursor_of(bytes, length);

    return puppet.channel->ops->receive(puppet.channel, &to, CHANNEL_CONSUME);
}

static inline void say_data(uint32_t consumed, size_t length)
{
    puppet.consumed = consumed;
    CU_ASSERT_FATAL(puppet_say(MID_DATA, bytes, length));
}

static inline void say_control(uint8_t mid, uint32_t type)
{
    const struct wire_control message = {.type = htobe32(type)};

    puppet_say(mid, &message, sizeof message);
}

static inline void say_amount(uint8_t mid, uint32_t amount)
{
    puppet_say(mid, &(struct amount){htobe32(amount)}, sizeof(struct amount));
}

static inline void post(uint32_t type)
{
    puppet.channel->ops->post(puppet.channel, &(struct control_message){.type = type});
}

static inline bool comes_to_be_delivered(void)
{
    for (int round = 0; round < 3; round++) {
        puppet_complete(PAIR_SEND_SLOTS);
        look(CHANNEL_DELIVERY);
    }
    return puppet.channel->delivered;
}

static inline void use_up_credits(void)
{
    while (sdp_credits(puppet.peer) > KEEP_ALWAYS) {
        send_bytes(1);
        comes_to_be_delivered();
    }
}

static inline bool has_failed(void)
{
    return puppet.peer->failure || (puppet.channel && sdp_channel_of(puppet.channel)->fate);
}

static inline uint64_t time_to_failure(bool card_answers)
{
    uint64_t waited = 0;

    for (; !has_failed() && waited < 10 * SECOND; waited += MILLISECOND) {
        puppet_complete(card_answers ? PAIR_SEND_SLOTS : 0);
        puppet_wait(MILLISECOND);
    }
    return waited;
}

static inline void expect_hang_up(bool hung_up)
{
    look(CHANNEL_IN);
    CU_ASSERT_EQUAL(puppet.channel->hung_up, hung_up);
    expect_end(REASON_LINK_FAILED);
}

static inline void open_card(unsigned card)
{
    open_channel(card % 2);
    puppet.watched.end = card / 2 ? UINTPTR_MAX : 0;
}

static inline unsigned heard(uint8_t mid)
{
    return puppet.tally.chunks[mid];
}

/* Whether the latest such chunk is the `count`th, and names `offset`. */
static inline bool heard_at(uint8_t mid, unsigned count, uint64_t offset)
{
    return heard(mid) == count && puppet.tally.offsets[mid] == offset;
}

/* Sends a chunk that names an offset. The program does not look. */
static inline void post_at(uint8_t mid, uint8_t flags, uint64_t offset, const void *body,
                           size_t length)
{
    puppet.consumed = (uint32_t)offset;
    puppet.chunk_flags = flags;
    CU_ASSERT_FATAL(puppet_post(puppet.channel, mid, body, length));
    puppet.chunk_flags = 0;
}

static inline void say_at(uint8_t mid, uint64_t offset)
{
    post_at(mid, 0, offset, NULL, 0);
    look(CHANNEL_IN);
}

enum {
    FOLLOWING, /* a SrcAvail that brings no byte */
    FIRST,
};

static inline void say_advert(uint8_t flags, uint64_t offset, uint32_t length, size_t place)
{
    const struct puppet_advert body = puppet_advert(offset, length);

    post_at(MID_SRC_AVAIL, flags, offset, &body, sizeof body.advert + place);
    look(CHANNEL_IN);
}

/* The reader has fetched up to `offset`. The amount is there only for those who read captures. */
static inline void post_read(uint8_t flags, uint64_t offset)
{
    if (offset > puppet.position && heard(MID_RECALL) == 0)
        puppet.position = offset;
    post_at(MID_RDMA_RD_COMPL, flags, offset, &(struct amount){htobe32(1)}, sizeof(struct amount));
}

static inline void say_read(uint64_t offset)
{
    post_read(0, offset);
    look(CHANNEL_IN);
}

/* Lets the card finish all that it has, and all that follows from that. No time passes. */
static inline void let_card_finish(void)
{
    for (int round = 0; round < 8; round++) {
        puppet_complete(PAIR_SEND_SLOTS);
        look(CHANNEL_IN | CHANNEL_OUT);
    }
}

static inline bool try_write(size_t length, bool may_wait)
{
    look(CHANNEL_OUT);
    transfer = (struct transfer){.base = memcpy(bytes, puppet_bytes(puppet.channel->sent), length),
                                 .length = length,
                                 .may_wait = may_wait};
    return puppet.channel->ops->advertise(puppet.channel, &transfer);
}

static inline void advertise(void)
{
    CU_ASSERT_FATAL(try_write(MIB, true));
}

static inline bool try_read(size_t length, bool may_wait)
{
    transfer =
        (struct transfer){.base = memset(bytes, 0, length), .length = length, .may_wait = may_wait};
    return puppet.channel->ops->fetch(puppet.channel, &transfer);
}

/* Sends puppet_bytes() as Data. The card completes nothing. */
static inline void say_bytes(uint64_t offset, size_t length)
{
    for (size_t part; length > 0; offset += part, length -= part) {
        part = min_size(length, puppet_room());
        post_at(MID_DATA, 0, puppet.channel->released, puppet_bytes(offset), part);
        look(CHANNEL_IN);
    }
}

/* Whether just so many bytes are there to be copied, and are the right ones. */
static inline bool receives(size_t length)
{
    const uint64_t offset = puppet.channel->consumed;

    return receive_bytes(sizeof bytes) == length && !memcmp(bytes, puppet_bytes(offset), length);
}

/* Whether the transfer has ended with so many bytes, the right ones, and is out of reach. */
static inline bool has_read(size_t length)
{
    return !transfer.open && transfer.done == length &&
           !memcmp(bytes, puppet_bytes(puppet.channel->consumed - length), length) &&
           simcard_exposed(bytes, sizeof bytes) == 0;
}

static inline bool fetches(size_t room, bool may_wait, size_t length)
{
    const bool is_open = try_read(room, may_wait);

    let_card_finish();
    return is_open && has_read(length);
}

/* Until grant(). It leaves the payload alone, since each of these cancels gets an answer. */
static inline void withhold_credits(void)
{
    puppet.withholds_credits = true;
    while (sdp_credits(puppet.peer) > KEEP_ALWAYS)
        say_at(MID_SINK_AVAIL_CANCEL, 0);
}

static inline void give_credits(void)
{
    grant();
    let_card_finish();
}

/* The program sleeps where only the service thread can wake it. Gives what is_woken() needs. */
static inline uint32_t fall_asleep(unsigned wants)
{
    puppet.channel->ops->listen(puppet.channel, wants, EAR_PULSE);
    look(wants);
    puppet_wait(0);
    return *puppet.channel->pulse;
}

/* No time passes, so no timer can stand in for the wake-up. */
static inline bool is_woken(uint32_t pulse)
{
    puppet_wait(0);
    return *puppet.channel->pulse != pulse;
}

static inline bool card_wakes(uint32_t pulse)
{
    for (int round = 0; round < 4 && !is_woken(pulse); round++)
        puppet_complete(PAIR_SEND_SLOTS);
    return is_woken(pulse);
}

static inline bool next_control_is(uint32_t type)
{
    struct control_message message;

    return puppet.channel->ops->take_control(puppet.channel, &message) && message.type == type;
}

/* For a channel that has failed by itself. */
static inline void expect_peer_to_survive(void)
{
    look(CHANNEL_IN);
    puppet.channel->ops->reclaim(puppet.channel, puppet.channel->released, NULL);
    let_card_answer(300);
    CU_ASSERT_EQUAL(puppet.peer->failure, REASON_NONE);
    expect_end(REASON_LINK_FAILED);
}

/* Whether reclaim() gives the right bytes, from `from` to `extent`. */
static inline bool reclaims(uint64_t from, uint64_t extent)
{
    static char copy[sizeof bytes];

    if (channel_extent(puppet.channel) != extent || from < puppet.channel->released)
        return false;
    puppet.channel->ops->reclaim(puppet.channel, from, copy + (extent - from));
    return !memcmp(copy, puppet_bytes(from), extent - from);
}

static inline void post_sink(uint64_t offset, uint32_t length)
{
    const struct avail body = puppet_sink(length);

    post_at(MID_SINK_AVAIL, 0, offset, &body, sizeof body);
}

static inline void say_sink(uint64_t offset, uint32_t length)
{
    post_sink(offset, length);
    look(CHANNEL_IN);
}
