#define IN_HARNESS
#include "tests/conformance/harness/calls.h"

#define IN_HARNESS
#include "tests/conformance/harness/actors.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* Far more processor time than a call needs to get as far as its wait, even when emulated. */
#define SPUN_MS 200

static void *run_call(void *argument)
{
    struct call *call = argument;

    call->id = gettid();
    call->result = call->body(call->end, call->argument);
    call->error = errno;
    call->returned = true;
    return NULL;
}

struct call *start_call(call_body *body, struct end *end, size_t argument)
{
    struct call *call = calloc(1, sizeof(*call));

    if (!call)
        FAIL("out of memory");
    call->body = body;
    call->end = end;
    call->argument = argument;
    EQUAL(pthread_create(&call->thread, NULL, run_call, call), 0);
    return call;
}

static int64_t processor_ns(const struct call *call)
{
    struct timespec used = {0};
    clockid_t clock;

    if (pthread_getcpuclockid(call->thread, &clock) == 0)
        clock_gettime(clock, &used);
    return used.tv_sec * 1000000000 + used.tv_nsec;
}

/* A thread also sleeps in the kernel for a moment, so one look is not enough. */
static bool stays_asleep(const struct call *call)
{
    const int64_t used = processor_ns(call);

    if (!thread_sleeps(call->id))
        return false;
    nap_ms(2);
    return thread_sleeps(call->id) && processor_ns(call) == used;
}

void await_spun(struct call *call, long milliseconds)
{
    AWAIT(call->id);

    const int64_t spun = processor_ns(call) + milliseconds * 1000000L;

    AWAIT(call->returned || stays_asleep(call) || processor_ns(call) > spun);
    if (call->returned)
        FAIL("the call did not block: it gave %zd, errno %d", call->result, call->error);
}

void await_blocked(struct call *call)
{
    await_spun(call, SPUN_MS);
}

struct call *blocked_call(call_body *body, struct end *end, size_t argument)
{
    struct call *call = start_call(body, end, argument);

    await_blocked(call);
    return call;
}

ssize_t join_call(struct call *call)
{
    EQUAL(pthread_join(call->thread, NULL), 0);

    const ssize_t result = call->result;
    const int error = call->error;

    free(call);
    errno = error;
    return result;
}

void join_cancelled_call(struct call *call)
{
    void *result;

    EQUAL(pthread_join(call->thread, &result), 0);
    CHECK(result == PTHREAD_CANCELED);
    free(call);
}

void cancel_call(struct call *call)
{
    EQUAL(pthread_cancel(call->thread), 0);
    join_cancelled_call(call);
}

ssize_t read_by(struct end *end, size_t reader)
{
    char buffer[FEW];

    return took(end, buffer, readers[reader].call(end->fd, buffer, sizeof(buffer)));
}

ssize_t write_by(struct end *end, size_t writer)
{
    char buffer[FEW];

    next_bytes(end, buffer, sizeof(buffer));
    return gave(end, writers[writer].call(end->fd, buffer, sizeof(buffer)));
}

ssize_t await_input_by(struct end *end, size_t waiter)
{
    return waiters[waiter].call(end->fd, POLLIN, -1, NULL);
}

ssize_t await_room_by(struct end *end, size_t waiter)
{
    return waiters[waiter].call(end->fd, POLLOUT, -1, NULL);
}

ssize_t read_once(struct end *end, size_t size)
{
    return recv_once(end, size, 0);
}

ssize_t read_all(struct end *end, size_t size)
{
    get(end, size);
    return (ssize_t)size;
}

ssize_t write_once(struct end *end, size_t size)
{
    return send_once(end, size, MSG_NOSIGNAL);
}

ssize_t wait_all(struct end *end, size_t size)
{
    return recv_once(end, size, MSG_WAITALL);
}

ssize_t echo(struct end *end, size_t rounds)
{
    for (size_t i = 0; i < rounds; i++) {
        get(end, 1);
        put(end, 1);
    }
    return 0;
}

_Atomic int handled;

void handle(int number, void (*handler)(int), int flags)
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = flags};

    MUST(sigaction(number, &action, NULL));
}

void interrupt(struct call *call)
{
    const int before = handled;

    EQUAL(pthread_kill(call->thread, SIGUSR1), 0);
    AWAIT(handled > before);
}

sigset_t block_sigusr1(void)
{
    sigset_t blocked;
    sigset_t before;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    EQUAL(pthread_sigmask(SIG_BLOCK, &blocked, &before), 0);
    return before;
}
