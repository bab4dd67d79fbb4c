#include "tests/link/end.h"

#include "event/sleep.h"
#include "sdp/ears.h"
#include "sdp/service/sdp.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>

#define SERVER_PORT 7000

struct simcard_settings card_settings;

__attribute__((constructor)) static void pick_card(void)
{
    const char *const seed = getenv("LINK_CARD_SEED");

    if (!seed)
        return;
    card_settings = SIMCARD(simcard_pick)(strtoul(seed, NULL, 10));
    SIMCARD(simcard_configure)(&card_settings);
}

static sem_t probe_ran;

static void run_probe(struct task *task)
{
    service_retire(task);
    sem_post(&probe_ran);
}

bool service_is_free(void)
{
    static struct task probe;
    const uint64_t deadline = clock_now() + PATIENCE / 6;
    const struct timespec until = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)};

    sem_init(&probe_ran, 0, 0);
    service_enrol(&probe, run_probe);
    service_wake(&probe);
    return sem_clockwait(&probe_ran, CLOCK_MONOTONIC, &until) == 0;
}

struct end *end_lock(struct end *end)
{
    lock_take(&end->lock);
    return end;
}

void end_unlock(struct end *const *end)
{
    lock_release(&(*end)->lock);
}

static union endpoint endpoint_from(const char *variable, const char *otherwise, uint16_t port)
{
    const char *const given = getenv(variable);
    const char *const text = given ? given : otherwise;
    union endpoint endpoint = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

    if (inet_pton(AF_INET6, text, &endpoint.v6.sin6_addr) != 1) {
        endpoint.v4.sin_family = AF_INET;
        inet_pton(AF_INET, text, &endpoint.v4.sin_addr);
    }
    return endpoint;
}

static void share_port(struct handshake_request *request, bool share)
{
    struct end *const end = CONTAINER_OF(request, struct end, request);

    end->shares += share ? 1 : -1;
    if (end->tcp >= 0)
        setsockopt(end->tcp, SOL_SOCKET, SO_REUSEADDR, &(int){share}, sizeof(int));
}

static void finish(struct handshake_request *request, struct channel *channel, enum reason reason)
{
    struct end *const end = CONTAINER_OF(request, struct end, request);

    lock_take(&end->lock);
    /* As if the user had set `zcopy_threshold`, so that no timing decides what a test sees. */
    if (channel)
        sdp_channel_of(channel)->weighs_cost = false;
    end->channel = channel;
    end->reason = reason;

    const bool awaited = end->stage == END_HANDSHAKE;

    if (awaited)
        end->stage = END_LINKED;
    lock_release(&end->lock);
    if (awaited)
        sem_post(&end->done);
}

void ends_describe(struct end *listener, struct end *caller)
{
    static uint16_t port = 20000;
    const union endpoint client = endpoint_from("LINK_ADDRESS1", "192.0.2.1", port++);
    const union endpoint server = endpoint_from("LINK_ADDRESS2", "192.0.2.2", SERVER_PORT);
    const struct handshake_request common = {.deadline = clock_now() + PATIENCE,
                                             .traffic_class = PAIR_NO_CLASS,
                                             .is_expected = true,
                                             .share_port = share_port,
                                             .finish = finish};

    *listener = (struct end){.request = common, .tcp = -1};
    *caller = (struct end){.request = common, .tcp = -1};
    listener->request.listens = true;
    listener->request.local = caller->request.peer = client;
    listener->request.peer = caller->request.local = server;
}

static void (*run_peer)(struct task *task);

static void stand_still(struct task *task)
{
    struct sdp_peer *const peer = CONTAINER_OF(task, struct sdp_peer, task);

    lock_take(&peer->lock);
    ears_watch(peer, false);
    lock_release(&peer->lock);
}

static bool is_stopped(const struct end *end)
{
    return end_peer(end)->task.run == stand_still;
}

void end_stop(struct end *end, bool stopped)
{
    struct task *const task = &end_peer(end)->task;

    service_pause();
    if (!is_stopped(end))
        run_peer = task->run;
    task->run = stopped ? stand_still : run_peer;
    service_wake(task);
    service_wake(&end->task);
    service_resume();
}

static void run(struct task *task)
{
    struct end *const end = CONTAINER_OF(task, struct end, task);
    enum reason reason = REASON_NONE;

    lock_take(&end->lock);

    const bool closing = end->stage == END_CLOSE;

    if (closing) {
        if (end->channel) {
            end_stop(end, false);
            end->channel->peer->ops->destroy(end->channel);
        } else if (end->request.state) {
            sdp_handshake.cancel(&end->request);
        }
        service_retire(task);
    } else if (end->stage == END_START) {
        end->stage = END_HANDSHAKE;
        reason = sdp_handshake.start(&end->request);
    } else if (end->channel && !is_stopped(end)) {
        end->channel->ops->progress(end->channel, CHANNEL_UNATTENDED);
    }
    lock_release(&end->lock);
    if (reason != REASON_NONE)
        finish(&end->request, NULL, reason);
    if (closing)
        sem_post(&end->done);
}

void end_start(struct end *end)
{
    sem_init(&end->done, 0, 0);
    end->request.task = &end->task;
    end->request.lock = &end->lock;
    if (!service_enrol(&end->task, run))
        abort();
    service_wake(&end->task);
}

enum reason end_await_handshake(struct end *end)
{
    sem_wait(&end->done);
    return end->reason;
}

bool ends_connect(struct end *listener, struct end *caller)
{
    end_start(listener);
    end_start(caller);
    return end_await_handshake(caller) == REASON_NONE &&
           end_await_handshake(listener) == REASON_NONE &&
           AWAIT(listener, CHANNEL_OUT, channel->writable) &&
           AWAIT(caller, CHANNEL_OUT, channel->writable);
}

void end_close(struct end *end)
{
    service_pause();
    while (sem_trywait(&end->done) == 0)
        continue;
    end->stage = END_CLOSE;
    service_wake(&end->task);
    service_resume();
    sem_wait(&end->done);
    sem_destroy(&end->done);
}

void ends_forget_peers(void)
{
    service_pause();
    sdp_handshake.rest();
    service_resume();
}

/* Field by field: in a sum, the end of an advert and the return of `writable` would cancel out. */
static bool has_changed(const struct channel *channel, const struct channel *before)
{
    return channel->arrived != before->arrived || channel->sent != before->sent ||
           channel->released != before->released || channel->advertised != before->advertised ||
           channel->advert != before->advert || channel->writable != before->writable ||
           channel->has_control != before->has_control || channel->delivered != before->delivered ||
           channel->failure != before->failure;
}

/* False if that has found something, and there is to be no sleep. */
static bool listen_in_vain(struct channel *channel, unsigned wants, uint32_t ear)
{
    const struct channel before = *channel;
    const struct transfer *const fetch = sdp_channel_of(channel)->sink.transfer;

    if (channel->holding)
        channel->ops->flush(channel);
    channel->ops->listen(channel, wants, ear);
    channel->ops->progress(channel, wants);
    return !has_changed(channel, &before) && sdp_channel_of(channel)->sink.transfer == fetch;
}

static void sleep_on_pulse(struct end *end, unsigned wants, uint64_t deadline)
{
    _Atomic uint32_t *const pulse = end->channel->pulse;
    const uint32_t value = *pulse;

    if (!listen_in_vain(end->channel, wants, EAR_PULSE))
        return;
    lock_release(&end->lock);
    futex_wait(pulse, value, deadline);
    lock_take(&end->lock);
}

static void sleep_on_lane(struct end *end, unsigned wants, uint64_t deadline)
{
    struct peer *const peer = end->channel->peer;
    struct lane *const lane = peer->ops->open_lane(peer, end);
    struct bell *const bell = lane->bell = sleep_take_bell();

    if (listen_in_vain(end->channel, wants, lane->ear) && lane->ops->arm(lane)) {
        struct pollfd fds[] = {{lane->ops->level(lane), POLLIN, 0},
                               {sleep_bell_fd(bell), POLLIN, 0}};
        const struct timespec left = clock_left(deadline);

        lock_release(&end->lock);
        ppoll(fds, COUNT_OF(fds), &left, NULL);
        lock_take(&end->lock);
        lane->has_rung = fds[0].revents != 0;
    }
    lane->ops->close(lane);
    sleep_give_bell(bell);
}

bool end_sleep(struct end *end, unsigned wants, uint64_t deadline)
{
    if (end->channel->peer->prefers_pulse && !is_stopped(end))
        sleep_on_pulse(end, wants, deadline);
    else
        sleep_on_lane(end, wants, deadline);
    end->channel->ops->progress(end->channel, wants);
    return clock_now() < deadline;
}
