#include "stream/raw_call.h"

#include "stream/engine.h"
#include "stream/escape.h"
#include "stream/process.h"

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
    if (!call.conn)
        return;

    const int saved_errno = stream_enter();

    conn_lock(call.conn);
    if (raw_call_end(call.conn, call.generation, call.is_write)) {
        call.conn->miscounted = true;
        conn_advance(call.conn);
    }
    conn_unlock(call.conn);
    stream_leave(saved_errno);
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
    struct interruptions *interruptions = &call->conn->interruptions[call->is_write];

    signals_defer();
    conn_lock(call->conn);
    interruptions->open += call->conn->generation == call->generation;

    const unsigned write_offs = interruptions->write_offs;

    conn_unlock(call->conn);
    raw_call.conn = NULL;
    signals_resume();
    return write_offs;
}

static void resume(const struct raw_call *call, unsigned write_offs)
{
    struct conn *conn = call->conn;
    struct interruptions *interruptions = &conn->interruptions[call->is_write];
    const int saved_errno = stream_enter();

    conn_lock(conn);
    if (conn->generation == call->generation && interruptions->write_offs == write_offs) {
        interruptions->open--;
    } else if (conn->generation == call->generation) {
        ++*raw_count_of(conn, call->is_write);
        /* The kernel may now restart the call, behind a direction that has shifted. */
        if (conn->phase == PHASE_ENGAGED)
            conn_escape(conn, REASON_ESCAPE);
    }
    conn_unlock(conn);
    raw_call = *call;
    stream_leave(saved_errno);
}

static void escort_handler(void (*run)(void *handler), void *handler)
{
    const struct raw_call call = raw_call;

    if (!call.conn) {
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

void raw_call_write_off(struct conn *conn, bool is_write)
{
    struct interruptions *interruptions = &conn->interruptions[is_write];

    if (interruptions->open == 0 || conn->phase != PHASE_ENGAGED)
        return;
    *raw_count_of(conn, is_write) -= interruptions->open;
    *interruptions = (struct interruptions){.write_offs = interruptions->write_offs + 1};
    conn->miscounted = true;
    conn_advance(conn);
}

void raw_call_after_fork(struct conn *conn)
{
    conn->raw_readers = conn->raw_writers = 0;
    for (size_t i = 0; i < COUNT_OF(conn->interruptions); i++)
        conn->interruptions[i] =
            (struct interruptions){.write_offs = conn->interruptions[i].write_offs + 1};
}
