/* Every way to read, write and wait, and calls that run on a thread of their own. */
#pragma once

#include "tests/conformance/harness/ends.h"

#include <pthread.h>
#include <signal.h>

/* Tables end with a row that has no name. EACH also tells a failure which row was in hand. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator */
#define EACH(row, table)                                                                       \
    for (__typeof__(&(table)[0]) row = (table); (row)->name && (trying("%s", (row)->name), 1); \
         (row)++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct way {
    const char *name;
    ssize_t (*call)(int fd, void *buffer, size_t size);
};

extern const struct way readers[];
extern const struct way writers[];

struct waiter {
    const char *name;
    /* Waits for POLLIN or POLLOUT. Gives 1 for ready, 0 or -1, as poll() does. */
    int (*call)(int fd, short event, int milliseconds, const sigset_t *mask);
    bool takes_mask;
};

extern const struct waiter waiters[];

/* The function itself, whatever is preloaded in front of it. */
void *libc_function(const char *name);
void *find_in_libc(const char *name); /* the same, but NULL if this libc lacks it */

typedef ssize_t call_body(struct end *end, size_t argument);

struct call {
    call_body *body;
    struct end *end;
    size_t argument;
    pthread_t thread;
    _Atomic pid_t id;
    _Atomic bool returned;
    ssize_t result;
    int error;
};

struct call *start_call(call_body *body, struct end *end, size_t argument);

/* Returns once the call sleeps or has spun for a while. Fails if the call returns. */
void await_blocked(struct call *call);
void await_spun(struct call *call, long milliseconds);
struct call *blocked_call(call_body *body, struct end *end, size_t argument);

/* Gives the call's result and errno. */
ssize_t join_call(struct call *call);
void join_cancelled_call(struct call *call);
void cancel_call(struct call *call);

/* Bodies. Those named _by take the index of a row, and move a few bytes. */
#define FEW 100
ssize_t read_by(struct end *end, size_t reader);
ssize_t write_by(struct end *end, size_t writer);
ssize_t await_input_by(struct end *end, size_t waiter);
ssize_t await_room_by(struct end *end, size_t waiter);
ssize_t read_once(struct end *end, size_t size);
ssize_t read_all(struct end *end, size_t size);
ssize_t wait_all(struct end *end, size_t size);
ssize_t echo(struct end *end, size_t rounds);
ssize_t write_once(struct end *end, size_t size); /* with MSG_NOSIGNAL */

/* How often count_signal() has run. */
extern _Atomic int handled;

static inline void count_signal(int number)
{
    (void)number;
    handled++;
}

void handle(int number, void (*handler)(int), int flags);

/* Sends SIGUSR1, whose handler must call count_signal(), and returns once it has. */
void interrupt(struct call *call);

/* Returns the mask from before. */
sigset_t block_sigusr1(void);

#ifndef IN_HARNESS
#define await_blocked(call) MARKED(await_blocked(call))
#define blocked_call(body, end, argument) MARKED(blocked_call(body, end, argument))
#define interrupt(call) MARKED(interrupt(call))
#define cancel_call(call) MARKED(cancel_call(call))
#endif
