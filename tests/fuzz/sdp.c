/*
 * The input is a greeting, then a script of steps for the peer, the card, the clock and two
 * streams. Most of the peer's messages get a correct BSDH, so that the input reaches what lies
 * behind it.
 */
#include "config/config.h"
#include "tests/fuzz/sdp_steps.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct cursor script;
bool is_calm;
struct stream *stream;
char source[PUPPET_ADVERT_MAX];
char sink[PUPPET_ADVERT_MAX];

static struct stream streams[2];

static void card_completes(void)
{
    const uint8_t count = next_byte();

    puppet_complete(count % 64);
    if (count == 255 && !is_calm)
        puppet_break(IBV_WC_RETRY_EXC_ERR);
}

/* As in a call that waits for its card. */
static void card_ends_transfers(void)
{
    for (int round = 0; round < 3; round++) {
        puppet_complete(PAIR_SEND_SLOTS);
        puppet.channel->ops->progress(puppet.channel, CHANNEL_IN | CHANNEL_OUT);
    }
}

static void stream_reads_on(void)
{
    for (int round = 0; round < 3 && !sdp_offers_sink(own()); round++) {
        card_ends_transfers();
        stream_receives();
    }
}

static void time_passes(void)
{
    puppet_wait(next_size() * MICROSECOND);
}

static void other_stream_goes_on(void)
{
    stream = &streams[stream == streams];
    puppet.channel = puppet.channels[stream - streams];
}

static void check_channel(void)
{
    const struct channel *const channel = puppet.channel;

    stream->widest = clock_later(stream->widest, channel->receive_window);
    puppet_require(channel->arrived - channel->consumed <= stream->widest, "the window holds");
    puppet_require(channel->released <= channel->sent, "only what was sent is released");
    puppet_require(stream->advert.done <= stream->advert.length &&
                       stream->fetched.done <= stream->fetched.length,
                   "transfers have ends");
    puppet_require(stream->advert.open == (channel->advert != NULL),
                   "the channel knows its advert");
    puppet_require(!channel->failure || !stream->fetched.open, "a failure closes the fetch");
}

static void check_peer(void)
{
    const struct sdp_peer *const peer = puppet.peer;
    size_t advertised = 0;
    size_t lent = 0;

    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        const struct sdp_channel *const channel = sdp_channel_of(puppet.channels[i]);

        advertised +=
            streams[i].advert.open && !channel->source.is_write ? streams[i].advert.length : 0;
        lent += channel->lent;
    }
    puppet_require(peer->lent == lent, "the peer knows what is lent");
    puppet_require(simcard_exposed(source, sizeof source) <= advertised, "keys die with adverts");
    puppet_require(streams[0].fetched.open || streams[1].fetched.open ||
                       simcard_exposed(sink, sizeof sink) == 0,
                   "and with fetches");
    puppet_require(!peer->pair.batch, "every call posts what it has added");
    puppet_require(!peer->draft.start ||
                       peer->draft.loan == &peer->outbox.loans[pair_next_slot(&peer->pair)],
                   "no request takes a draft's slot");
}

/* Few scripts would send enough for buffers to grow, without which nothing is lent. */
static void pick_zero_copy(uint8_t choices)
{
    const struct span watched[] = {
        {0, UINTPTR_MAX}, {0}, {0, UINTPTR_MAX}, {(uintptr_t)source + BUFFER_SIZE, UINTPTR_MAX}};

    puppet.watched = watched[choices % COUNT_OF(watched)];
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        sdp_channel_of(puppet.channels[i])->weighs_cost = choices >> 2 & 1 & i;
    if (choices >> 3 & 3 || is_calm) {
        puppet.peer->sizes.wanted = 4 * BUFFER_LEAST + BUFFER_EXTRA;
        service_wake(&puppet.peer->task);
    }
    if (choices >> 5 != 1)
        other_stream_goes_on();
}

static bool open_channels(void)
{
    const uint8_t choices = next_byte();
    uint8_t damage[sizeof(struct greeting)] = {0};

    is_calm = next_byte() % 2 == 0;
    settings.window = choices & 1 ? 16 << 10 : 256 << 10;
    settings.zcopy_threshold = next_byte() % 4 == 1 ? 32 << 10 : 256;
    for (int count = choices >> 6 == 3 ? 1 + choices % 3 : 0; count > 0; count--) {
        const size_t at = next_byte() % sizeof damage;

        damage[at] = next_byte();
    }
    if (puppet_open(choices & 2, choices & 4, (const struct greeting *)damage) != REASON_NONE)
        return false;
    if (choices >> 3 == 1) {
        peer_sends_anything();
        puppet_wait(0);
        return false;
    }
    puppet_say_hello();
    memset(streams, 0, sizeof streams);
    stream = &streams[1];
    if (!puppet_join(WINDOW_MIN << (is_calm ? choices % 2 : choices % 7)) ||
        !puppet_join(WINDOW_MAX))
        return false;
    if (memcmp(source, puppet_bytes(0), sizeof(uint64_t)) != 0)
        memcpy(source, puppet_bytes(0), sizeof source);
    pick_zero_copy(next_byte());
    return true;
}

static void take_step(uint8_t step)
{
    static void (*const of_stream[])(void) = {
        stream_sends,      stream_sends,        stream_sends,
        stream_receives,   stream_receives,     stream_does_something_else,
        stream_catches_up, stream_sleeps,       stream_sleeps,
        stream_reads_on,   card_ends_transfers,
    };
    static void (*const others[])(void) = {
        peer_sends_data,
        peer_sends_data,
        peer_writes_without_copy,
        peer_writes_without_copy,
        peer_reads_without_copy,
        peer_reads_without_copy,
        peer_sends_control,
        peer_sends_about_sizes,
        peer_does_something_else,
        card_completes,
        card_completes,
        card_completes,
        time_passes,
        other_stream_goes_on,
    };
    const size_t index = step % (COUNT_OF(others) + COUNT_OF(of_stream));

    if (step >= 254 && !is_calm) {
        peer_sends_anything();
    } else if (index < COUNT_OF(others)) {
        others[index]();
    } else {
        stream_wakes();
        of_stream[index - COUNT_OF(others)]();
    }
    check_channel();
    check_peer();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    script = cursor_of(data, size);
    if (open_channels()) {
        while (script.left > 0)
            take_step(next_byte());
        stream_wakes();
        stream_finishes();
    }
    puppet_close();
    return 0;
}
