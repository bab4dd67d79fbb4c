/* Zero copy: adverts, fetches, and every way in which they end. */
#include "config/config.h"
#include "tests/link/fixture.h"

#include <stdlib.h>

static struct transfer advert;
static struct transfer fetched;
static char buffer[2 * MIB];

static void advertise(struct end *end, struct transfer *transfer, size_t length)
{
    *transfer = (struct transfer){
        .base = (char *)flow_bytes(LOOK(end, channel->sent)), .length = length, .may_wait = true};
    CU_ASSERT_FATAL(CALL(end, advertise, transfer));
}

static void fetch(size_t length)
{
    const uint64_t offset = LOOK(&b, channel->consumed);

    fetched = (struct transfer){.base = buffer, .length = length};
    CU_ASSERT_FATAL(CALL(&b, fetch, &fetched));
    CU_ASSERT_FATAL(AWAIT(&b, CHANNEL_IN, !fetched.open));
    CU_ASSERT_EQUAL(fetched.done, length);
    CU_ASSERT(memcmp(buffer, flow_bytes(offset), length) == 0);
}

/* A reader that is held up on a busy machine would otherwise be sent copies. */
static bool flows_run_patiently(struct flow *writer, struct flow *reader)
{
    const uint64_t usual = settings.stall_timeout_ms;

    settings.stall_timeout_ms = 5000;
    open_link();

    const bool is_whole = flows_run(writer, reader);

    close_sound_link();
    settings.stall_timeout_ms = usual;
    return is_whole;
}

static void large_writes_go_by_zero_copy(void)
{
    struct flow writer = {.end = &a, .to_send = 9 * MIB, .write_size = 3 * MIB};
    struct flow reader = {.end = &b, .to_receive = 9 * MIB, .read_size = MIB};

    CU_ASSERT(flows_run_patiently(&writer, &reader));
    CU_ASSERT(reader.fetched > 6 * MIB);
    CU_ASSERT_EQUAL(writer.advertised, reader.fetched + writer.adverts);
}

static void a_writer_that_never_blocks_lends(void)
{
    struct flow writer = {
        .end = &a, .to_send = 16 * MIB, .write_size = MIB, .writer = FLOW_NEVER_BLOCKS};
    struct flow reader = {.end = &b, .to_receive = 16 * MIB, .read_size = MIB};

    CU_ASSERT(flows_run_patiently(&writer, &reader));
    CU_ASSERT(reader.fetched > 8 * MIB && writer.lent > 0 && writer.adverts == 0);
}

static void it_writes_to_a_reader_that_blocks(void)
{
    struct flow writer = {
        .end = &a, .to_send = 16 * MIB, .write_size = 2 * MIB, .writer = FLOW_NEVER_BLOCKS};
    struct flow reader = {
        .end = &b, .to_receive = 16 * MIB, .read_size = MIB, .reader_blocks = true};

    CU_ASSERT(flows_run_patiently(&writer, &reader));
    CU_ASSERT(reader.filled > 4 * MIB && reader.filled == writer.advertised);
}

static void small_reads_meet_few_adverts(void)
{
    struct flow writer = {.end = &a, .to_send = 16 * MIB, .write_size = MIB};
    struct flow reader = {.end = &b, .to_receive = 16 * MIB, .read_size = 16 * KIB};

    CU_ASSERT(flows_run_patiently(&writer, &reader));
    CU_ASSERT(reader.fetched <= 2 * reader.read_size); /* those might have been headers */
    CU_ASSERT(writer.adverts >= 1 && writer.adverts <= 6);
}

static void an_advert_ends_when_nobody_reads(void)
{
    open_link();
    advertise(&a, &advert, MIB);
    CU_ASSERT_FALSE(LOOK(&a, channel->writable));
    CU_ASSERT(AWAIT(&a, CHANNEL_OUT, !advert.open));
    CU_ASSERT_EQUAL(advert.done, 1);
    CU_ASSERT(failure_of(&b) == REASON_NONE && LOOK(&b, channel->advertised) == 0);
    CU_ASSERT_EQUAL(send_some(&a, 5000), 5000);
    CU_ASSERT(take_exactly(&b, 5001, CHANNEL_CONSUME));
    close_sound_link();
}

static void crossing_adverts_both_end(void)
{
    struct transfer other;

    open_link();
    end_stop(&b, true);
    advertise(&a, &advert, MIB);
    advertise(&b, &other, MIB);
    end_stop(&b, false);
    CU_ASSERT(AWAIT(&a, CHANNEL_OUT, !advert.open && channel->writable));
    CU_ASSERT(AWAIT(&b, CHANNEL_OUT, !other.open && channel->writable));
    close_sound_link();
}

static void a_withdrawn_advert_counts_what_was_read(void)
{
    open_link();
    end_stop(&a, true); /* so that its patience does not run out on a slow machine */
    advertise(&a, &advert, MIB);
    CU_ASSERT(take_exactly(&b, 1, CHANNEL_CONSUME));
    fetch(300 * KIB);
    CALL(&a, withdraw);
    CU_ASSERT(AWAIT(&a, CHANNEL_OUT, !advert.open));
    end_stop(&a, false);
    CU_ASSERT_EQUAL(advert.done, 300 * KIB + 1);
    CU_ASSERT_EQUAL(LOOK(&a, channel->released), advert.done);
    CU_ASSERT_EQUAL(send_some(&a, 100), 100);
    CU_ASSERT(take_exactly(&b, 100, CHANNEL_CONSUME));
    close_sound_link();
}

static void a_withdrawal_from_a_stopped_peer_ends_the_channel(void)
{
    open_link();
    end_stop(&b, true);
    CU_ASSERT_EQUAL(send_some(&a, 1000), 1000);
    advertise(&a, &advert, MIB);
    CALL(&a, withdraw);
    CU_ASSERT(AWAIT(&a, CHANNEL_OUT, channel->failure == REASON_LINK_FAILED));
    CU_ASSERT_EQUAL(LOOK(&a, channel_extent(channel)), MIB + 1000);
    CALL(&a, reclaim, 0, buffer + MIB + 1000);
    CU_ASSERT(!advert.open && advert.done == MIB);
    CU_ASSERT(memcmp(buffer, flow_bytes(0), MIB + 1000) == 0);
    close_link();
}

static void an_advert_to_a_stopped_peer_ends_the_channel_unasked(void)
{
    open_link();
    end_stop(&b, true);
    advertise(&a, &advert, MIB);
    CU_ASSERT(AWAIT(&a, CHANNEL_OUT, channel->failure == REASON_LINK_FAILED));
    CU_ASSERT_FALSE(LOOK(&a, channel->hung_up));
    CALL(&a, reclaim, 0, NULL);
    close_link();
}

static void late_answers_after_a_reclaim_do_no_harm(void)
{
    open_link();
    end_stop(&a, true);
    advertise(&a, &advert, MIB);
    CU_ASSERT(take_exactly(&b, 1, CHANNEL_CONSUME));
    /* A reclaim ends the link while a window's bind is unacknowledged, so an answer comes first. */
    CU_ASSERT(EVENTUALLY((CALL(&b, progress, CHANNEL_IN),
                          end_peer(&b)->mseq.received >= sdp_channel_of(a.channel)->source.mseq)));
    CU_ASSERT(send_some(&b, 1) == 1 && take_exactly(&a, 1, CHANNEL_CONSUME));
    CU_ASSERT_FALSE(sdp_source_is_in_use(sdp_channel_of(a.channel)));
    fetch(200 * KIB);
    CALL(&b, decline);
    CALL(&a, reclaim, 200 * KIB + 1, buffer + MIB - 200 * KIB - 1);
    CU_ASSERT(memcmp(buffer, flow_bytes(200 * KIB + 1), MIB - 200 * KIB - 1) == 0);
    end_stop(&a, false);
    CU_ASSERT_EQUAL(send_some(&b, 10), 10);
    CU_ASSERT(take_exactly(&a, 10, CHANNEL_CONSUME));
    post(&a, CONTROL_REPLAY, 1);
    CU_ASSERT(next_control_is(&b, CONTROL_REPLAY, 1));
    CU_ASSERT_EQUAL(LOOK(&a, channel->sent), MIB);
    close_sound_link();
}

static void a_fetch_ends_when_the_writer_goes(void)
{
    open_link();
    end_stop(&a, true);
    advertise(&a, &advert, MIB);
    CU_ASSERT(take_exactly(&b, 1, CHANNEL_CONSUME));
    end_stop(&b, true);
    CALL(&a, fail, REASON_LINK_FAILED);
    CALL(&a, reclaim, 0, NULL);
    fetched = (struct transfer){.base = buffer, .length = MIB};
    CU_ASSERT(CALL(&b, fetch, &fetched));
    end_stop(&b, false);
    CU_ASSERT(AWAIT(&b, CHANNEL_IN, !fetched.open && channel->failure == REASON_LINK_FAILED));
    CU_ASSERT(fetched.done == 0 && LOOK(&b, channel->consumed) == 1);
    close_link();
}

/* Half of the sizes are fixed and large, since small calls soon make zero copy rare. */
static struct flow pick_flow(struct end *end, uint64_t seed, uint64_t to_send, uint64_t to_receive)
{
    unsigned short chance[3] = {(unsigned short)seed, (unsigned short)(seed >> 16)};
    struct flow flow = {.end = end, .seed = seed, .to_send = to_send, .to_receive = to_receive};

    flow.writer = (enum flow_writer)(nrand48(chance) % 3);
    flow.reader_blocks = nrand48(chance) % 3 > 0;
    flow.is_disturbed = nrand48(chance) % 3 > 0;
    flow.write_size = nrand48(chance) % 2 ? 0 : 64 * KIB + (size_t)nrand48(chance) % (400 * KIB);
    flow.read_size = nrand48(chance) % 2 ? 0 : 32 * KIB + (size_t)nrand48(chance) % (400 * KIB);
    return flow;
}

/* As if so many bytes had passed each way. */
static void skip_to(struct end *end, uint64_t offset)
{
    struct sdp_channel *const own = sdp_channel_of(end->channel);

    end_lock(end);
    lock_take(&own->peer->lock);
    own->base.arrived = own->base.consumed = own->base.sent = own->base.released = offset;
    own->in.from = own->in.to = own->in.origin = own->reported = offset;
    own->out.from = own->out.to = own->out.origin = own->posted = own->released = offset;
    lock_release(&own->peer->lock);
    end_unlock(&end);
}

static uint64_t count_seeds(void)
{
    const char *const seeds = getenv("LINK_SEEDS");

    return seeds ? strtoul(seeds, NULL, 10) : 4;
}

/* Messages name only the low half of an offset, so every run passes 2^32. */
static void random_sizes_arrive_whole_both_ways(void)
{
    static const uint64_t windows[] = {256 * KIB, 16 * KIB, 100000, MIB};
    const struct settings usual = settings;

    for (uint64_t seed = 0; seed < count_seeds(); seed++) {
        const uint64_t start = (UINT64_C(1) << 32) - 2 * MIB;
        struct flow one = pick_flow(&a, seed, start + 4 * MIB, start + 3 * MIB);
        struct flow other = pick_flow(&b, ~seed, start + 3 * MIB, start + 4 * MIB);

        settings.window = windows[seed % COUNT_OF(windows)];
        settings.zcopy_threshold = seed % 3 == 1 ? 4 * KIB : usual.zcopy_threshold;
        open_link();
        skip_to(&a, start);
        skip_to(&b, start);
        CU_ASSERT(flows_run(&one, &other));
        close_sound_link();
    }
    settings = usual;
}

/* They compete for credits, slots and pinned memory, and take in each other's messages. */
static void channels_that_share_a_peer_arrive_whole(void)
{
    static struct end ends[6];
    struct flow flows[COUNT_OF(ends)];

    for (uint64_t seed = 0; seed < count_seeds() / 4; seed++) {
        for (size_t i = 0; i < COUNT_OF(ends); i += 2) {
            ends_describe(&ends[i], &ends[i + 1]);
            CU_ASSERT_FATAL(ends_connect(&ends[i], &ends[i + 1]));
            /* Where both ends have one address, either half of the link can serve either end. */
            CU_ASSERT(end_peer(&ends[i]) == end_peer(&ends[0]) ||
                      end_peer(&ends[i + 1]) == end_peer(&ends[0]));
        }
        for (size_t i = 0; i < COUNT_OF(ends); i++) {
            flows[i] = pick_flow(&ends[i], seed * COUNT_OF(ends) + i, 3 * MIB, 3 * MIB);
            flow_start(&flows[i]);
        }
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            CU_ASSERT(flow_finish(&flows[i]) && failure_of(&ends[i]) == REASON_NONE);
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            end_close(&ends[i]);
        ends_forget_peers();
    }
}

UNIT_MAIN(TEST(large_writes_go_by_zero_copy), TEST(a_writer_that_never_blocks_lends),
          TEST(it_writes_to_a_reader_that_blocks), TEST(small_reads_meet_few_adverts),
          TEST(an_advert_ends_when_nobody_reads), TEST(crossing_adverts_both_end),
          TEST(a_withdrawn_advert_counts_what_was_read),
          TEST(a_withdrawal_from_a_stopped_peer_ends_the_channel),
          TEST(an_advert_to_a_stopped_peer_ends_the_channel_unasked),
          TEST(late_answers_after_a_reclaim_do_no_harm), TEST(a_fetch_ends_when_the_writer_goes),
          TEST(random_sizes_arrive_whole_both_ways), TEST(channels_that_share_a_peer_arrive_whole))
