#include "tests/link/flow.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* A prime, so that no slip by a buffer or a window goes unseen. */
#define PERIOD 1000003

struct run {
    struct flow *flow;
    struct channel *channel;
    unsigned short chance[3];
    struct cursor write; /* what is left of the one that is under way */
    bool writer_blocks;
    struct transfer advert;
    struct transfer fetched;
    bool advertising;
    bool fetching;
    bool is_offer;
    bool wrong;
    unsigned posts;
    char *source;
    char *buffer;
};

static char pattern[PERIOD + FLOW_PIECE_MAX];

static void fill_pattern(void)
{
    unsigned short chance[3] = {1, 2, 3};

    for (size_t i = 0; i < PERIOD; i++)
        pattern[i] = (char)(nrand48(chance) >> 8);
    for (size_t i = PERIOD; i < sizeof pattern; i += PERIOD)
        memcpy(pattern + i, pattern, min_size(PERIOD, sizeof pattern - i));
}

const char *flow_bytes(uint64_t offset)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, fill_pattern);
    return pattern + offset % PERIOD;
}

static size_t pick_size(struct run *run, size_t fixed)
{
    const size_t limit = FLOW_PIECE_MAX >> (nrand48(run->chance) % 23);

    return fixed > 0 ? fixed : limit - (size_t)nrand48(run->chance) % limit / 2;
}

static bool chance_of_one_in(struct run *run, long count)
{
    return nrand48(run->chance) % count == 0;
}

static void begin_write(struct run *run)
{
    const struct flow *const flow = run->flow;
    const uint64_t sent = run->channel->sent;
    const size_t length = min_size(pick_size(run, flow->write_size), flow->to_send - sent);

    run->write = cursor_of(memcpy(run->source, flow_bytes(sent), length), length);
    run->writer_blocks =
        flow->writer == FLOW_EITHER ? chance_of_one_in(run, 3) : flow->writer == FLOW_BLOCKS;
}

/* As a program may, so that a card which still reads them brings wrong bytes. */
static void spoil_written(struct run *run, size_t length)
{
    memset(run->write.at, 0, length);
    cursor_skip(&run->write, length);
}

static size_t copy_some(struct run *run)
{
    struct channel *const channel = run->channel;
    struct cursor from = run->write;
    const struct supply supply = supply_of(&from);
    const bool lends = !run->writer_blocks && from.left >= channel->zcopy_threshold;
    const size_t lent = lends ? channel->ops->lend(channel, &supply) : 0;

    run->flow->lent += lent;
    return lent > 0 ? lent : channel->ops->send(channel, &from);
}

static bool step_writer(struct run *run)
{
    struct channel *const channel = run->channel;

    if (run->advertising) {
        if (run->advert.open)
            return false;
        run->advertising = false;
        run->flow->advertised += run->advert.done;
        spoil_written(run, run->advert.done);
        return true;
    }
    if (run->write.left == 0)
        begin_write(run);
    if (run->write.left == 0 || !channel->writable)
        return false;
    run->advert = (struct transfer){
        .base = run->write.at, .length = run->write.left, .may_wait = run->writer_blocks};
    run->advertising = run->write.left >= channel->zcopy_threshold &&
                       channel->ops->advertise(channel, &run->advert);
    if (run->advertising)
        run->flow->adverts++;
    else
        spoil_written(run, copy_some(run));
    return true;
}

static void check(struct run *run, size_t length)
{
    run->wrong |= memcmp(run->buffer, flow_bytes(run->channel->consumed - length), length) != 0;
}

static bool step_reader(struct run *run)
{
    struct channel *const channel = run->channel;
    struct flow *const flow = run->flow;

    if (run->fetching) {
        if (run->fetched.open)
            return false;
        run->fetching = false;
        *(run->is_offer ? &flow->filled : &flow->fetched) += run->fetched.done;
        check(run, run->fetched.done);
        return true;
    }

    const bool is_empty = channel->arrived == channel->consumed && channel->advertised == 0;

    if (is_empty && !(channel->invites && channel->consumed < flow->to_receive))
        return false;

    struct cursor to = cursor_of(run->buffer, pick_size(run, flow->read_size));

    if (channel->arrived > channel->consumed) {
        check(run, channel->ops->receive(channel, &to, CHANNEL_CONSUME));
        return true;
    }
    run->fetched =
        (struct transfer){.base = to.at, .length = to.left, .may_wait = flow->reader_blocks};
    run->fetching = channel->ops->fetch(channel, &run->fetched);
    run->is_offer = sdp_channel_of(channel)->sink.stage != STAGE_READING;
    return run->fetching || !is_empty;
}

/* A flow that is done takes no control messages, so there are no more than the other can queue. */
static void disturb(struct run *run)
{
    struct channel *const channel = run->channel;
    const long choice = nrand48(run->chance) % 128;

    if (choice == 0) {
        channel->ops->decline(channel);
    } else if (choice == 1 && run->advert.open) {
        channel->ops->withdraw(channel);
    } else if (choice == 2) {
        channel->ops->progress(channel, CHANNEL_DELIVERY);
    } else if (choice == 3) {
        channel->ops->tidy(channel);
    } else if (choice == 4 && run->posts++ < CONTROL_BACKLOG) {
        channel->ops->post(channel, &(struct control_message){.type = CONTROL_OFFER});
    } else if (choice == 5) {
        end_unlock(&run->flow->end);
        usleep((useconds_t)(nrand48(run->chance) % 1000));
        end_lock(run->flow->end);
    }
}

static bool is_done(const struct run *run)
{
    return run->channel->sent == run->flow->to_send &&
           run->channel->consumed == run->flow->to_receive && !run->advertising && !run->fetching;
}

static void *run_flow(void *argument)
{
    struct flow *const flow = argument;
    struct channel *const channel = flow->end->channel;
    struct run run = {.flow = flow,
                      .channel = channel,
                      .chance = {(unsigned short)flow->seed, (unsigned short)(flow->seed >> 16)},
                      .source = malloc(FLOW_PIECE_MAX),
                      .buffer = malloc(FLOW_PIECE_MAX)};
    bool alive = true;

    end_lock(flow->end);
    while (alive && !run.wrong && !is_done(&run) && channel->failure == REASON_NONE) {
        if (flow->is_disturbed)
            disturb(&run);
        channel->ops->progress(channel, CHANNEL_IN | CHANNEL_OUT);

        const bool wrote = step_writer(&run);

        if (!step_reader(&run) && !wrote && !is_done(&run) && !channel->failure)
            alive = end_sleep(flow->end, CHANNEL_IN | CHANNEL_OUT, clock_now() + PATIENCE);
    }
    flow->whole = is_done(&run) && !run.wrong;
    if (!flow->whole) {
        printf("    seed %lu: sent %lu, consumed %lu, failure %d%s%s\n", flow->seed, channel->sent,
               channel->consumed, channel->failure, run.wrong ? ", wrong bytes" : "",
               alive ? "" : ", hung");
        channel->ops->fail(channel, REASON_LINK_FAILED);
        channel->ops->reclaim(channel, channel->released, NULL);
    }
    end_unlock(&flow->end);
    free(run.source);
    free(run.buffer);
    return NULL;
}

void flow_start(struct flow *flow)
{
    if (pthread_create(&flow->thread, NULL, run_flow, flow) != 0)
        abort();
}

bool flow_finish(struct flow *flow)
{
    pthread_join(flow->thread, NULL);
    return flow->whole;
}

bool flows_run(struct flow *one, struct flow *other)
{
    flow_start(other);
    run_flow(one);
    return flow_finish(other) && one->whole;
}
