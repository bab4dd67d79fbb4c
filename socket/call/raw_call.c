#include "socket/call/raw_call.h"

#include "socket/life/escape.h"
#include "socket/shifted/drive.h"

#include <pthread.h>

__thread struct raw_call raw_call;
__thread bool raw_call_thread_is_known;

/*
 * Its destructor stands in for a cleanup handler. That would lie on the stack, where a jump out of
 * a signal handler leaves it for the next cancellation to run.
 */
static pthread_key_t exit_key;
static bool has_exit_key;

static void end_with_thread(void *unused)
{
    const struct raw_call call = raw_call;

    (void)unused;
    if (!call.sock)
        return;

    const int saved_errno = socket_enter();

    socket_lock(call.sock);
    if (raw_call_end(call.sock, call.generation, call.direction)) {
        call.sock->evidence[call.direction].may_miscount = true;
        drive_advance(call.sock);
    }
    socket_unlock(call.sock);
    socket_leave(saved_errno);
}

void raw_call_learn_thread(void)
{
    /* It may allocate. */
    if (signals_in_handler())
        return;
    raw_call_thread_is_known = true;
    if (has_exit_key)
        pthread_setspecific(exit_key, &raw_call);
}

/* Returns the number of write-offs so far. */
static unsigned suspend(const struct raw_call *call)
{
    struct interruptions *interruptions = &call->sock->interruptions[call->direction];

    signals_defer();
    socket_lock(call->sock);
    interruptions->open += call->sock->generation == call->generation;

    const unsigned write_offs = interruptions->write_offs;

    socket_unlock(call->sock);
    raw_call.sock = NULL;
    signals_resume();
    return write_offs;
}

static void resume(const struct raw_call *call, unsigned write_offs)
{
    struct socket *sock = call->sock;
    struct interruptions *interruptions = &sock->interruptions[call->direction];
    const int saved_errno = socket_enter();

    socket_lock(sock);
    if (sock->generation == call->generation && interruptions->write_offs == write_offs) {
        interruptions->open--;
    } else if (sock->generation == call->generation) {
        sock->raw_calls[call->direction]++;
        /* The kernel may now restart the call, behind a direction that has shifted. */
        if (sock->spell)
            escape_socket(sock, DETAIL_RESTARTED);
    }
    socket_unlock(sock);
    raw_call = *call;
    socket_leave(saved_errno);
}

static void escort_handler(void (*run)(void *handler), void *handler)
{
    const struct raw_call call = raw_call;

    if (!call.sock) {
        run(handler);
        return;
    }

    const unsigned write_offs = suspend(&call);

    run(handler);
    resume(&call, write_offs);
}

void raw_call_start(void)
{
    has_exit_key = pthread_key_create(&exit_key, end_with_thread) == 0;
    signals_set_escort(escort_handler);
}

void raw_call_write_off(struct socket *sock, enum direction direction)
{
    struct interruptions *interruptions = &sock->interruptions[direction];

    if (interruptions->open == 0 || !sock->spell)
        return;
    sock->raw_calls[direction] -= interruptions->open;
    *interruptions = (struct interruptions){.write_offs = interruptions->write_offs + 1};
    sock->evidence[direction].may_miscount = true;
    drive_advance(sock);
}

void raw_call_after_fork(struct socket *sock)
{
    sock->raw_calls[READING] = sock->raw_calls[WRITING] = 0;
    for (size_t i = 0; i < COUNT_OF(sock->interruptions); i++)
        sock->interruptions[i] =
            (struct interruptions){.write_offs = sock->interruptions[i].write_offs + 1};
}
