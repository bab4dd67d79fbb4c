#include "tests/link/end.h"

#include "sdp/sdp.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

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

static void share_port(struct meeting_request *request, bool share)
{
    CONTAINER_OF(request, struct end, request)->shares += share ? 1 : -1;
}

static void finish(struct meeting_request *request, struct link *link, enum reason reason)
{
    struct end *const end = CONTAINER_OF(request, struct end, request);

    lock_take(&end->lock);
    end->link = link;
    end->reason = reason;

    const bool awaited = end->stage == END_MEETING;

    if (awaited)
        end->stage = END_LINKED;
    if (link)
        link->task = &end->task;
    service_wake(&end->task);
    lock_release(&end->lock);
    if (awaited)
        sem_post(&end->done);
}

void ends_describe(struct end *listener, struct end *caller)
{
    static uint16_t port = 20000;
    const union endpoint client = endpoint_from("LINK_ADDRESS1", "192.0.2.1", port++);
    const union endpoint server = endpoint_from("LINK_ADDRESS2", "192.0.2.2", SERVER_PORT);
    const struct meeting_request common = {
        .deadline = clock_now() + PATIENCE, .share_port = share_port, .finish = finish};

    *listener = (struct end){.request = common};
    *caller = (struct end){.request = common};
    listener->request.listens = true;
    listener->request.local = caller->request.peer = client;
    listener->request.peer = caller->request.local = server;
}

static void serve_link(struct end *end)
{
    struct link *const link = end->link;

    if (end->stopped || end->attended || link->failure != REASON_NONE)
        service_unwatch(link->fd);
    if (end->stopped)
        return;
    if (link->ops->tend(link, clock_now()))
        eventfd_write(end->bell, 1);
    if (end->attended || link->failure != REASON_NONE)
        return;
    link->ops->drain(link);
    link->ops->arm(link, LINK_UNATTENDED);
    link->ops->progress(link, LINK_UNATTENDED);
    service_watch(&end->task, link->fd, EPOLLIN);
}

static void run(struct task *task)
{
    struct end *const end = CONTAINER_OF(task, struct end, task);
    enum reason reason = REASON_NONE;

    lock_take(&end->lock);

    const bool closing = end->stage == END_CLOSE;

    if (closing) {
        if (end->link) {
            service_unwatch(end->link->fd);
            end->link->ops->destroy(end->link);
        } else if (end->request.state) {
            sdp_meeting.cancel(&end->request);
        }
        service_retire(task);
    } else if (end->stage == END_START) {
        end->stage = END_MEETING;
        reason = sdp_meeting.start(&end->request);
    } else if (end->link) {
        serve_link(end);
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
    end->bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (!service_enrol(&end->task, run))
        abort();
    service_wake(&end->task);
}

enum reason end_await_meeting(struct end *end)
{
    sem_wait(&end->done);
    return end->reason;
}

bool ends_meet(struct end *listener, struct end *caller)
{
    end_start(listener);
    end_start(caller);
    return end_await_meeting(caller) == REASON_NONE && end_await_meeting(listener) == REASON_NONE &&
           AWAIT(listener, LINK_OUT, link->writable) && AWAIT(caller, LINK_OUT, link->writable);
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
    close(end->bell);
}

void end_stop(struct end *end, bool stopped)
{
    lock_take(&end->lock);
    end->stopped = stopped;
    service_wake(&end->task);
    lock_release(&end->lock);
}

/* Field by field: in a sum, the end of a loan and the return of `writable` would cancel out. */
static bool has_changed(const struct link *link, const struct link *before)
{
    return link->arrived != before->arrived || link->sent != before->sent ||
           link->released != before->released || link->advertised != before->advertised ||
           link->lent != before->lent || link->writable != before->writable ||
           link->has_notes != before->has_notes || link->delivered != before->delivered ||
           link->failure != before->failure;
}

bool end_sleep(struct end *end, unsigned wants, uint64_t deadline)
{
    struct link *const link = end->link;
    struct pollfd fds[] = {{link->fd, POLLIN, 0}, {end->bell, POLLIN, 0}};
    const struct link before = *link;
    const struct timespec left = clock_left(deadline);
    eventfd_t rings;

    if (link->holding)
        link->ops->flush(link);
    link->ops->arm(link, wants);
    link->ops->progress(link, wants);
    if (has_changed(link, &before))
        return true;
    end->attended = true;
    lock_release(&end->lock);

    const int ready = ppoll(fds, COUNT_OF(fds), &left, NULL);

    lock_take(&end->lock);
    end->attended = false;
    eventfd_read(end->bell, &rings);
    link->ops->drain(link);
    link->ops->progress(link, wants);
    service_wake_at(&end->task, clock_now() + 10 * MILLISECOND);
    return ready != 0;
}
