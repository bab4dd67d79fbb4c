/*
 * One end of an RDMA link, driven as a stream would drive it. Both ends live in this process, on
 * the addresses that LINK_ADDRESS1 and LINK_ADDRESS2 name.
 */
#pragma once

#include "base/clock.h"
#include "base/lock.h"
#include "link/meeting.h"
#include "link/service.h"
#include "tests/simcard/simcard.h"

#include <dlfcn.h>
#include <semaphore.h>

/* Far longer than anything takes on a loaded machine. */
#define PATIENCE (30 * SECOND)

struct end {
    struct meeting_request request;
    struct link *link;
    enum reason reason;
    struct lock lock;
    struct task task;
    sem_t done;
    int bell;
    _Atomic int shares; /* of the TCP port, less those that were taken back */
    enum {
        END_START,
        END_MEETING,
        END_LINKED,
        END_CLOSE
    } stage;
    bool attended; /* a thread is in end_sleep() */
    bool stopped;  /* as if by SIGSTOP: the service thread leaves it alone */
};

/* The simulated card as LINK_CARD_SEED has picked it, and one of its functions. */
extern struct simcard_settings card_settings;

#define SIMCARD(name) ((__typeof__(&(name)))dlsym(dlopen("libibverbs.so.1", RTLD_NOW), #name))

/* Whether the service thread gets round to a new task. */
bool service_is_free(void);

/* Describes a new TCP connection: `listener` made it, and `caller` accepted it. */
void ends_describe(struct end *listener, struct end *caller);

void end_start(struct end *end);

/* Waits for the meeting's outcome. */
enum reason end_await_meeting(struct end *end);

/* Starts both ends, which have been described, and waits until both are writable. */
bool ends_meet(struct end *listener, struct end *caller);

/* Destroys the link, or cancels the meeting. */
void end_close(struct end *end);

void end_stop(struct end *end, bool stopped);

/* With the lock held: sleeps until something in `wants` may have happened. False at `deadline`. */
bool end_sleep(struct end *end, unsigned wants, uint64_t deadline);

/* Calls one of the link's operations under the lock. */
#define CALL(whose, operation, ...)                                                    \
    __extension__({                                                                    \
        __attribute__((cleanup(end_unlock))) struct end *const held = end_lock(whose); \
        held->link->ops->operation(held->link, ##__VA_ARGS__);                         \
    })

/* Evaluates an expression, in which `link` is the end's link, under the lock. */
#define LOOK(whose, expression)                                                        \
    __extension__({                                                                    \
        __attribute__((cleanup(end_unlock))) struct end *const held = end_lock(whose); \
        const struct link *const link = held->link;                                    \
        (void)link;                                                                    \
        (expression);                                                                  \
    })

/* Waits until such an expression is true. False if it does not come true. */
#define AWAIT(whose, wants, condition)                                                 \
    __extension__({                                                                    \
        __attribute__((cleanup(end_unlock))) struct end *const held = end_lock(whose); \
        const uint64_t deadline = clock_now() + PATIENCE;                              \
        struct link *const link = held->link;                                          \
        link->ops->progress(link, wants);                                              \
        while (!(condition) && end_sleep(held, wants, deadline))                       \
            continue;                                                                  \
        (bool)(condition);                                                             \
    })

struct end *end_lock(struct end *end);
void end_unlock(struct end *const *end);
