#include "tests/link/flow.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* A prime, so that no slip by a buffer or a window goes unseen. */
#define PERIOD 1000003

struct run {
    struct flow *flow;
    struct link *link;
    unsigned short chance[3];
    size_t write_left; /* of the write that is under way */
    struct loan lent;
    struct loan fetched;
    bool lending;
    bool fetching;
    bool wrong;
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

static bool step_writer(struct run *run)
{
    struct link *const link = run->link;

    if (run->lending) {
        if (run->lent.open)
            return false;
        run->lending = false;
        run->write_left -= run->lent.done;
        run->flow->lent += run->lent.done;
        return true;
    }
    if (run->write_left == 0)
        run->write_left =
            min_size(pick_size(run, run->flow->write_size), run->flow->to_send - link->sent);
    if (run->write_left == 0 || !link->writable)
        return false;

    struct cursor from = cursor_of(flow_bytes(link->sent), run->write_left);

    run->lent = (struct loan){.base = from.at, .length = from.left};
    run->lending = from.left >= link->lend_threshold && link->ops->lend(link, &run->lent);
    if (run->lending)
        run->flow->adverts++;
    else
        run->write_left -= link->ops->send(link, &from);
    return true;
}

static void check(struct run *run, size_t length)
{
    run->wrong |= memcmp(run->buffer, flow_bytes(run->link->consumed - length), length) != 0;
}

static bool step_reader(struct run *run)
{
    struct link *const link = run->link;

    if (run->fetching) {
        if (run->fetched.open)
            return false;
        run->fetching = false;
        run->flow->fetched += run->fetched.done;
        check(run, run->fetched.done);
        return true;
    }
    if (link->arrived == link->consumed && link->advertised == 0)
        return false;

    struct cursor to = cursor_of(run->buffer, pick_size(run, run->flow->read_size));

    if (link->arrived > link->consumed) {
        check(run, link->ops->receive(link, &to, LINK_CONSUME));
    } else {
        run->fetched = (struct loan){.base = to.at, .length = to.left};
        run->fetching = link->ops->fetch(link, &run->fetched);
    }
    return true;
}

static bool is_done(const struct run *run)
{
    return run->link->sent == run->flow->to_send && run->link->consumed == run->flow->to_receive &&
           !run->lending && !run->fetching;
}

static void *run_flow(void *argument)
{
    struct flow *const flow = argument;
    struct link *const link = flow->end->link;
    struct run run = {.flow = flow,
                      .link = link,
                      .chance = {(unsigned short)flow->seed, (unsigned short)(flow->seed >> 16)},
                      .buffer = malloc(FLOW_PIECE_MAX)};
    bool alive = true;

    end_lock(flow->end);
    while (alive && !run.wrong && !is_done(&run) && link->failure == REASON_NONE) {
        link->ops->progress(link, LINK_IN | LINK_OUT);

        const bool wrote = step_writer(&run);

        if (!step_reader(&run) && !wrote && !is_done(&run))
            alive = end_sleep(flow->end, LINK_IN | LINK_OUT, clock_now() + PATIENCE);
    }
    flow->whole = is_done(&run) && !run.wrong;
    if (!flow->whole) {
        printf("    seed %lu: sent %lu, consumed %lu, failure %d%s%s\n", flow->seed, link->sent,
               link->consumed, link->failure, run.wrong ? ", wrong bytes" : "",
               alive ? "" : ", hung");
        link->ops->fail(link, REASON_LINK_FAILED);
        link->ops->reclaim(link, link->released, NULL);
    }
    end_unlock(&flow->end);
    free(run.buffer);
    return NULL;
}

bool flows_run(struct flow *one, struct flow *other)
{
    pthread_t thread;

    flow_bytes(0);
    if (pthread_create(&thread, NULL, run_flow, other) != 0)
        return false;
    run_flow(one);
    pthread_join(thread, NULL);
    return one->whole && other->whole;
}
