#include "tests/simcard/driver/flow.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define LARGEST_CALL_BITS 20
#define MOST_CALLS_BITS 8
#define MOST_BYTES (3 << 20)

enum style {
    BLOCKING,
    POLLING,
    EDGE_TRIGGERED,
};

struct worker {
    pthread_t thread;
    struct end *end;
    struct chance chance;
    enum style style;
    int epoll;
    uint64_t goal; /* the stream offset at which it has done */
    uint64_t incident_at;
    struct flow flow;
    uint8_t *buffer;
    unsigned call_bits;
    bool writes;
    bool ends; /* its direction */
};

static uint64_t progress(const struct worker *worker)
{
    return worker->writes ? worker->end->sent : worker->end->received;
}

static void await_readiness(const struct worker *worker)
{
    struct pollfd ready = {.fd = worker->end->fd, .events = worker->writes ? POLLOUT : POLLIN};
    struct epoll_event event;
    const int count =
        worker->style == POLLING ? poll(&ready, 1, -1) : epoll_wait(worker->epoll, &event, 1, -1);

    EXPECT(count == 1 || errno == EINTR, "a wait gave %d: %s", count, strerror(errno));
}

static int pick_flags(struct worker *worker)
{
    const int waiting = worker->style == BLOCKING ? 0 : MSG_DONTWAIT;

    if (worker->writes || !chance_one_in(&worker->chance, 8))
        return waiting;
    return waiting | (waiting || chance_one_in(&worker->chance, 2) ? MSG_PEEK : MSG_WAITALL);
}

static ssize_t call(struct worker *worker, size_t length)
{
    const int flags = pick_flags(worker);

    for (;;) {
        const ssize_t count =
            (worker->writes ? end_send : end_receive)(worker->end, worker->buffer, length, flags);

        if (count < 0 && errno == EAGAIN && (flags & MSG_DONTWAIT)) {
            await_readiness(worker);
            continue;
        }
        EXPECT(count >= 0, "the %s cannot %s: %s", worker->end->name,
               worker->writes ? "send" : "receive", strerror(errno));
        if (count > 0 && flags == (worker->writes ? 0 : MSG_WAITALL))
            EXPECT((size_t)count == length, "a blocking call moved %zd of %zu", count, length);
        return count;
    }
}

static void meet_incident(struct worker *worker)
{
    if (!worker->flow.incident || progress(worker) < worker->incident_at)
        return;
    worker->flow.incident(worker->end);
    worker->flow.incident = NULL;
}

static void end_direction(struct worker *worker)
{
    if (!worker->writes)
        EXPECT(call(worker, 1) == 0, "the %s got more than was sent", worker->end->name);
    else if (worker->flow.ending == SHUT_DOWN)
        EXPECT(shutdown(worker->end->fd, SHUT_WR) == 0, "shutdown: %s", strerror(errno));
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
               "the %s got a clean end on a short stream", worker->end->name);
        if (chance_one_in(&worker->chance, 40))
            usleep((useconds_t)chance_scale(&worker->chance, 11));
    }
    if (worker->ends)
        end_direction(worker);
    free(worker->buffer);
    return NULL;
}

static void watch_edges(struct worker *worker)
{
    struct epoll_event event = {.events = EPOLLET | (worker->writes ? EPOLLOUT : EPOLLIN)};

    worker->epoll = epoll_create1(0);
    EXPECT(epoll_ctl(worker->epoll, EPOLL_CTL_ADD, worker->end->fd, &event) == 0, "epoll_ctl: %s",
           strerror(errno));
}

static void prepare(struct worker *worker, struct end *end, bool writes, unsigned call_bits,
                    uint64_t bytes)
{
    static const enum style styles[] = {BLOCKING, BLOCKING, BLOCKING, POLLING, EDGE_TRIGGERED};

    *worker = (struct worker){.end = end, .writes = writes, .call_bits = call_bits, .epoll = -1};
    worker->chance.state = chance_next(&trial.chance);
    worker->style = CHANCE_PICK(&trial.chance, styles);
    worker->goal = progress(worker) + bytes;
    worker->incident_at = progress(worker) + chance_below(&trial.chance, bytes + 1);
    if (worker->style == EDGE_TRIGGERED)
        watch_edges(worker);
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
    if (worker->epoll >= 0)
        close(worker->epoll);
}

void flow_run(struct connection *connection, struct flow flow)
{
    enum {
        NEAR_WRITER,
        NEAR_READER,
        FAR_WRITER,
        FAR_READER,
        WORKER_COUNT
    };
    struct end *const near = &connection->ends[chance_below(&trial.chance, 2)];
    struct worker workers[WORKER_COUNT];

    trial.step = "moving bytes both ways";
    prepare_direction(near, &workers[NEAR_WRITER], &workers[FAR_READER]);
    prepare_direction(near->peer, &workers[FAR_WRITER], &workers[NEAR_READER]);
    workers[chance_below(&trial.chance, WORKER_COUNT)].flow.incident = flow.incident;
    for (int i = 0; i < WORKER_COUNT; i++) {
        workers[i].flow.ending = flow.ending;
        workers[i].ends = flow.ending == SHUT_DOWN || (flow.ending == CLOSE && i == FAR_READER);
        EXPECT(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0, "no thread");
    }
    join(&workers[NEAR_WRITER]);
    join(&workers[NEAR_READER]);
    if (flow.ending == CLOSE)
        end_close(near);
    join(&workers[FAR_WRITER]);
    join(&workers[FAR_READER]);
}
