/*
 * One end of an RDMA channel, driven as a stream would drive it. Both ends live in this process, on
 * the addresses that LINK_ADDRESS1 and LINK_ADDRESS2 name.
 */
#pragma once

#include "base/clock.h"
#include "base/lock.h"
#include "event/service.h"
#include "link/handshake.h"
#include "sdp/state.h"
#include "tests/simcard/simcard.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <unistd.h>

/* Far longer than anything takes on a loaded machine. */
#define PATIENCE (30 * SECOND)

struct end {
    struct handshake_request request;
    struct channel *channel;
    enum reason reason;
    struct lock lock;
    struct task task;
    sem_t done;
    int tcp;            /* the TCP socket, or -1 */
    _Atomic int shares; /* of the TCP port, less those that were taken back */
    enum {
        END_START,
        END_HANDSHAKE,
        END_LINKED,
        END_CLOSE
    } stage;
};

/* The simulated card as LINK_CARD_SEED has picked it, and one of its functions. */
extern struct simcard_settings card_settings;

#define SIMCARD(name) ((__typeof__(&(name)))dlsym(dlopen("libibverbs.so.1", RTLD_NOW), #name))

/* Whether the service thread gets round to a new task. */
bool service_is_free(void);

/* Describes a new TCP connection: `listener` made it, and `caller` accepted it. */
void ends_describe(struct end *listener, struct end *caller);

void end_start(struct end *end);

/* Waits for the handshake's outcome. */
enum reason end_await_handshake(struct end *end);

/* Starts both ends, which have been described, and waits until both are writable. */
bool ends_connect(struct end *listener, struct end *caller);

/* Destroys the channel, or cancels the handshake. */
void end_close(struct end *end);

/* Has every peer end with its last channel, and forgets every host. */
void ends_forget_peers(void);

static inline struct sdp_peer *end_peer(const struct end *end)
{
    return sdp_channel_of(end->channel)->peer;
}

/* As if by SIGSTOP: the service thread leaves its whole peer alone, until an end of that closes. */
void end_stop(struct end *end, bool stopped);

/* With the lock held: sleeps until something in `wants` may have happened. False at `deadline`. */
bool end_sleep(struct end *end, unsigned wants, uint64_t deadline);

/* Calls one of the channel's operations under the lock. */
#define CALL(whose, operation, ...)                                                    \
    __extension__({                                                                    \
        __attribute__((cleanup(end_unlock))) struct end *const held = end_lock(whose); \
        held->channel->ops->operation(held->channel, ##__VA_ARGS__);                   \
    })

/* Evaluates an expression, in which `channel` is the end's channel, under the lock. */
#define LOOK(whose, expression)                                                        \
    __extension__({                                                                    \
        __attribute__((cleanup(end_unlock))) struct end *const held = end_lock(whose); \
        const struct channel *const channel = held->channel;                           \
        (void)channel;                                                                 \
        (expression);                                                                  \
    })

/* Sleeps until such an expression is true. False if nothing wakes it for that. */
#define AWAIT(whose, wants, condition)                                                 \
    __extension__({                                                                    \
        __attribute__((cleanup(end_unlock))) struct end *const held = end_lock(whose); \
        const uint64_t deadline = clock_now() + PATIENCE;                              \
        struct channel *const channel = held->channel;                                 \
        bool is_woken = true;                                                          \
        channel->ops->progress(channel, wants);                                        \
        while (is_woken && !(condition))                                               \
            is_woken = end_sleep(held, wants, deadline);                               \
        is_woken;                                                                      \
    })

/* Looks again and again, for what wakes nobody. False if it does not come true. */
#define EVENTUALLY(condition)                                       \
    __extension__({                                                 \
        const uint64_t last_look = clock_now() + PATIENCE;          \
        bool is_true;                                               \
        while (!(is_true = (condition)) && clock_now() < last_look) \
            usleep(1000);                                           \
        is_true;                                                    \
    })

struct end *end_lock(struct end *end);
void end_unlock(struct end *const *end);
