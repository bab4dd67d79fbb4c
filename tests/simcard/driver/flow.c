#include "tests/simcard/driver/flow.h"

#include "tests/simcard/driver/caller.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define LARGEST_CALL_BITS 20
#define MOST_CALLS_BITS 8
#define MOST_BYTES (3 << 20)
#define MOST_FLOWS 8

struct worker {
    pthread_t thread;
    struct caller caller;
    struct chance chance;
    uint64_t goal; /* the stream offset at which it has done */
    uint64_t incident_at;
    struct flow flow;
    uint8_t *buffer;
    unsigned call_bits;
    bool ends; /* its direction */
};

static bool is_crowded;

static uint64_t progress(const struct worker *worker)
{
    return worker->caller.writes ? worker->caller.end->sent : worker->caller.end->received;
}

static int pick_flags(struct worker *worker)
{
    const int waiting = worker->caller.style == BLOCKING ? 0 : MSG_DONTWAIT;

    if (worker->caller.writes || !chance_one_in(&worker->chance, 8))
        return waiting;
    return waiting | (waiting || chance_one_in(&worker->chance, 2) ? MSG_PEEK : MSG_WAITALL);
}

static ssize_t call(struct worker *worker, size_t length)
{
    const int flags = pick_flags(worker);

    caller_load(&worker->caller, worker->buffer, length);
    for (;;) {
        const ssize_t count = caller_try(&worker->caller, flags);

        if (count < 0 && errno == EAGAIN && (flags & MSG_DONTWAIT)) {
            caller_wait(&worker->caller);
            continue;
        }
        EXPECT(count >= 0, "the %s cannot %s: %s", worker->caller.end->name,
               caller_name(&worker->caller), strerror(errno));
        if (count > 0 && flags == (worker->caller.writes ? 0 : MSG_WAITALL))
            EXPECT((size_t)count == length, "a blocking call moved %zd of %zu", count, length);
        return count;
    }
}

static void meet_incident(struct worker *worker)
{
    if (!worker->flow.incident || progress(worker) < worker->incident_at)
        return;
    worker->flow.incident(worker->caller.end);
    worker->flow.incident = NULL;
}

static void end_direction(struct worker *worker)
{
    if (!worker->caller.writes)
        EXPECT(call(worker, 1) == 0, "the %s got more than was sent", worker->caller.end->name);
    else if (worker->flow.ending == SHUT_DOWN)
        EXPECT(shutdown(worker->caller.end->fd, SHUT_WR) == 0, "shutdown: %s", strerror(errno));
}

static void *work(void *argument)
{
    struct worker *const worker = argument;

    worker->buffer = malloc((size_t)1 << worker->call_bits);
    EXPECT(worker->buffer, "out of memory");
    for (meet_incident(worker); progress(worker) < worker->goal; meet_incident(worker)) {
        const size_t wish = chance_one_in(&worker->chance, 2)
                                ? (size_t)1 << worker->call_bits
                                : chance_scale(&worker->chance, worker->call_bits);

        EXPECT(call(worker, min_size(wish, worker->goal - progress(worker))) > 0,
               "the %s got a clean end on a short stream", worker->caller.end->name);
        trial_renew_patience();
        if (chance_one_in(&worker->chance, 40))
            usleep((useconds_t)chance_scale(&worker->chance, 11));
    }
    if (worker->ends)
        end_direction(worker);
    free(worker->buffer);
    return NULL;
}

static void prepare(struct worker *worker, struct end *end, bool writes, unsigned call_bits,
                    uint64_t bytes)
{
    static const enum style styles[] = {BLOCKING, BLOCKING, BLOCKING, POLLING, EDGE_TRIGGERED};

    *worker = (struct worker){.caller = {.end = end, .writes = writes}, .call_bits = call_bits};
    worker->chance.state = chance_next(&trial.chance);
    worker->caller.style = CHANCE_PICK(&trial.chance, styles);
    worker->caller.way = chance_below(&trial.chance, WAY_FILE + (writes && call_bits > 12));
    worker->caller.is_framed = chance_one_in(&trial.chance, 2);
    worker->goal = progress(worker) + bytes;
    worker->incident_at = progress(worker) + chance_below(&trial.chance, bytes + 1);
    caller_open(&worker->caller);
    /* Shunt distrusts a set that has seen no wait, and one of several flows may last seconds. */
    if (is_crowded && worker->caller.style == EDGE_TRIGGERED)
        epoll_wait(worker->caller.epoll, &(struct epoll_event){0}, 1, 0);
}

/* Neither of the two needs more than some hundreds of calls. */
static void prepare_direction(struct end *from, struct worker *writer, struct worker *reader)
{
    const unsigned write_bits = chance_one_in(&trial.chance, 3)
                                    ? LARGEST_CALL_BITS - chance_below(&trial.chance, 4)
                                    : chance_below(&trial.chance, LARGEST_CALL_BITS + 1);
    const uint64_t bytes =
        min_size(chance_scale(&trial.chance, MOST_CALLS_BITS) << write_bits, MOST_BYTES);
    unsigned read_bits = chance_below(&trial.chance, LARGEST_CALL_BITS + 1);

    while (bytes >> read_bits > 1 << MOST_CALLS_BITS)
        read_bits += 1 + (read_bits < LARGEST_CALL_BITS - 4) * 3;
    prepare(writer, from, true, write_bits, bytes);
    prepare(reader, from->peer, false, read_bits, bytes);
}

static void join(struct worker *worker)
{
    pthread_join(worker->thread, NULL);
    caller_close(&worker->caller);
}

enum ending flow_pick_ending(void)
{
    static const char *const names[] = {"stay-open", "shutdown", "close"};
    const enum ending ending = chance_below(&trial.chance, ENDING_COUNT);

    trial_saw("%s", names[ending]);
    return ending;
}

enum {
    NEAR_WRITER,
    NEAR_READER,
    FAR_WRITER,
    FAR_READER,
    WORKER_COUNT
};

static void start_flow(struct connection *connection, struct flow flow,
                       struct worker workers[WORKER_COUNT])
{
    struct end *const near = &connection->ends[chance_below(&trial.chance, 2)];

    prepare_direction(near, &workers[NEAR_WRITER], &workers[FAR_READER]);
    prepare_direction(near->peer, &workers[FAR_WRITER], &workers[NEAR_READER]);
    workers[chance_below(&trial.chance, WORKER_COUNT)].flow.incident = flow.incident;
    for (int i = 0; i < WORKER_COUNT; i++) {
        workers[i].flow.ending = flow.ending;
        workers[i].ends = flow.ending == SHUT_DOWN || (flow.ending == CLOSE && i == FAR_READER);
        EXPECT(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0, "no thread");
    }
}

static void finish_flow(struct worker workers[WORKER_COUNT], enum ending ending)
{
    join(&workers[NEAR_WRITER]);
    join(&workers[NEAR_READER]);
    if (ending == CLOSE)
        end_close(workers[NEAR_WRITER].caller.end);
    join(&workers[FAR_WRITER]);
    join(&workers[FAR_READER]);
}

void flows_run(struct connection *const *group, size_t count, struct flow flow)
{
    struct worker workers[MOST_FLOWS][WORKER_COUNT];

    EXPECT(count <= MOST_FLOWS, "too many flows");
    is_crowded = count > 1;
    trial.step = "moving bytes both ways";
    for (size_t i = 0; i < count; i++)
        start_flow(group[i], (struct flow){flow.ending, i + 1 == count ? flow.incident : NULL},
                   workers[i]);
    for (size_t i = 0; i < count; i++)
        finish_flow(workers[i], flow.ending);
}

void flow_run(struct connection *connection, struct flow flow)
{
    flows_run(&connection, 1, flow);
}

struct pouring {
    struct end *reader;
    size_t call;
    _Atomic uint64_t last; /* set before the last byte is sent */
};

static void *drink(void *argument)
{
    struct pouring *const pouring = argument;
    uint8_t *const buffer = malloc(pouring->call);

    EXPECT(buffer, "out of memory");
    while (pouring->reader->received < pouring->last)
        EXPECT(end_receive(pouring->reader, buffer, pouring->call, 0) > 0, "recv: %s",
               strerror(errno));
    free(buffer);
    return NULL;
}

void flow_pour_until(struct end *writer, size_t call, bool (*is_enough)(struct end *writer))
{
    struct pouring pouring = {writer->peer, call, UINT64_MAX};
    uint8_t *const buffer = malloc(call);
    pthread_t reader;

    EXPECT(buffer && pthread_create(&reader, NULL, drink, &pouring) == 0, "no thread");
    do
        EXPECT(end_send(writer, buffer, call, 0) == (ssize_t)call, "send: %s", strerror(errno));
    while (!is_enough(writer));
    pouring.last = writer->sent + 1;
    EXPECT(end_send(writer, buffer, 1, 0) == 1, "send: %s", strerror(errno));
    pthread_join(reader, NULL);
    free(buffer);
}
