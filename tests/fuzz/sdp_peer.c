/* The steps of the SDP fuzz target in which the other end sends something. */
#include "tests/fuzz/sdp_steps.h"

void peer_sends_anything(void)
{
    static const uint8_t ranges[] = {MID_HELLO, MID_CONTROL, MID_DATA - 15};
    uint8_t body[64];
    uint8_t message[HEADERS_SIZE + sizeof body];
    const uint8_t choice = next_byte();
    const size_t length = choice & 0x10 ? choice / 32 * sizeof(__be32) : next_byte() % sizeof body;
    const uint8_t mid = (uint8_t)(ranges[next_byte() % COUNT_OF(ranges)] + choice % 16);

    next_bytes(body, length);

    const size_t whole =
        puppet_compose(message, next_byte() % 4 ? puppet.channel : NULL, mid, body, length);
    const size_t damaged = next_byte() % whole;

    message[damaged] ^= next_byte();
    puppet_deliver(message, next_byte() % 8 == 1 ? damaged + 1 : whole);
}

/* The channel's program takes in only some of them at once. */
static bool post_or_say(uint8_t mid, const void *body, size_t length)
{
    if (!stream->wants && (is_calm || next_byte() % 4 != 1))
        return puppet_say(mid, body, length);

    const bool is_sent = puppet_post(puppet.channel, mid, body, length);

    /* The next step goes by the channel's state, which must not be behind. */
    if (is_calm)
        puppet_wait(0);
    return is_sent;
}

static bool say(uint8_t mid, const void *body, size_t length)
{
    puppet.consumed = stream->consumed;
    return post_or_say(mid, body, length);
}

static bool say_amount(uint8_t mid, size_t amount)
{
    return say(mid, &(struct amount){htobe32((uint32_t)amount)}, sizeof(struct amount));
}

void peer_sends_data(void)
{
    const size_t length = (next_size() - 1) >> (is_calm ? next_byte() % 8 : 0);
    const size_t room =
        own()->duplicates + own()->in_limit - min_size(own()->in_limit, store_length(&own()->in));

    stream->consumed += min_size(next_size(), (uint32_t)own()->posted - stream->consumed);
    say(MID_DATA, source,
        min_size(length, min_size(puppet_room(), room + (length == 255 && !is_calm))));
}

static bool say_at(uint8_t mid, uint8_t flags, uint64_t offset, const void *body, size_t length)
{
    puppet.consumed = (uint32_t)offset;
    puppet.chunk_flags = flags;

    const bool is_sent = post_or_say(mid, body, length);

    puppet.chunk_flags = 0;
    return is_sent;
}

static void say_advert(uint64_t offset, bool is_lent)
{
    const struct puppet_advert body = puppet_advert(offset, (uint32_t)next_size());
    const bool is_first = own()->in_limit > store_length(&own()->in) && next_byte() % 4 != 1;

    say_at(MID_SRC_AVAIL, is_lent ? CHUNK_LENT : 0, offset, &body, sizeof body.advert + is_first);
}

static void say_written(uint64_t offset, size_t most)
{
    const size_t length = min_size(next_size(), most);

    say_at(MID_RDMA_WR_COMPL, 0, offset, &(struct amount){htobe32((uint32_t)length)},
           sizeof(struct amount));
}

/* Mostly in turn, as is the next. */
void peer_writes_without_copy(void)
{
    const struct sdp_channel *const channel = own();
    const uint8_t choice = next_byte();
    const bool is_wild = choice >= 248 && !is_calm;
    const uint64_t next = channel->in.to + (is_wild ? next_byte() % 3 : 0);
    const bool is_offered = sdp_offers_sink(channel) && !sdp_sink_is_settled(channel);
    const bool has_room =
        !channel->peer_done && channel->duplicates == 0 && channel->adverts.count < ADVERTS_MAX;

    if (choice % 8 < 3 && (is_offered || is_wild))
        say_written(next, is_wild ? SIZE_MAX : channel->sink.pin.length);
    else if (choice % 8 == 3 && (is_offered || is_wild))
        say_at(MID_SINK_CANCEL_ACK, 0, next, NULL, 0);
    else if (choice % 8 == 4)
        say_at(MID_RECALL, 0, next - min_size(next, next_byte() % 2 ? next_byte() : 0), NULL, 0);
    else if (choice % 8 != 5 && (has_room || is_wild))
        say_advert(next + sdp_advertised(channel), choice / 8 % 4 != 1);
    else
        say_at(MID_SRC_AVAIL_CANCEL, 0, 0, NULL, 0);
}

static void say_fetched(uint64_t offset)
{
    const uint8_t flags = next_byte() % 2 ? CHUNK_REQ_PIPE : 0;

    if (say_at(MID_RDMA_RD_COMPL, flags, offset, &(struct amount){1}, sizeof(struct amount)))
        stream->consumed = (uint32_t)offset;
}

static void say_sink(uint64_t offset)
{
    const struct avail body = puppet_sink((uint32_t)next_size());

    if (say_at(MID_SINK_AVAIL, 0, offset, &body, sizeof body) && !own()->offered)
        stream->consumed = (uint32_t)offset;
}

void peer_reads_without_copy(void)
{
    const struct sdp_channel *const channel = own();
    const uint8_t choice = next_byte();
    const bool is_wild = choice >= 248 && !is_calm;
    const uint64_t next = channel->posted + (is_wild ? next_byte() % 3 : 0);
    const size_t on_offer =
        channel->shelf.lent_to > next ? channel->shelf.lent_to - next : channel->offered;

    if (choice % 8 < 4 && (on_offer > 0 || is_wild))
        say_fetched(next + (choice % 2 ? min_size(next_size(), on_offer) : on_offer));
    else if (choice % 8 == 4)
        say_at(MID_SEND_SM, 0, next, NULL, 0);
    else if (choice % 8 == 5)
        say_at(MID_SINK_AVAIL_CANCEL, 0, next, NULL, 0);
    else
        say_sink(next);
}

void peer_sends_about_sizes(void)
{
    const uint8_t choice = next_byte();
    const __be32 size =
        htobe32((uint32_t)min_size(BUFFER_LEAST - 1 + next_size(), PUPPET_MESSAGE_MAX));
    const struct ch_rcv_buf_ack ack = {size, htobe32(puppet.limit + 1)};

    if (choice < 64)
        puppet_post(NULL, MID_CH_RCV_BUF, &size, sizeof size);
    else if (choice < 96)
        say_amount(MID_WINDOW, own()->first_window + (choice % 2 ? next_size() : 0));
    else if (own()->asked_window || (choice == 255 && !is_calm))
        say_amount(MID_WINDOW_ACK, choice % 2 ? own()->asked_window : own()->window);
    else if ((int32_t)(puppet.heard + 1 - puppet.own_sizes.next_from) >= 0)
        puppet_post(NULL, MID_CH_RCV_BUF_ACK, &ack, sizeof ack);
}

void peer_does_something_else(void)
{
    const uint8_t choice = next_byte();
    const struct join join = {.channel = htobe16(choice), .window = htobe32(WINDOW_MIN)};

    if (choice < 64)
        puppet_post(NULL, MID_DATA, NULL, 0);
    else if (choice < 160)
        puppet_post(NULL, choice % 2 ? MID_SEEK : MID_JOIN, &join, sizeof join);
    else if (choice < 224 || is_calm)
        puppet.flags = choice % 2 ? BSDH_SPILLING : 0;
    else if (choice < 248)
        next_bytes(own()->mailbox, sizeof(struct mailbox));
    else
        say(MID_ABORT_CONN, NULL, 0);
}

void peer_sends_control(void)
{
    if (is_calm && next_byte() < 240)
        return;

    const uint32_t type = next_byte() % 32;
    const struct wire_control message = {.type = htobe32(type)};

    say(control_ends_payload(type) ? MID_DISCONN : MID_CONTROL, &message, sizeof message);
}
