/*
 * The two ends of a connection under test. Each direction carries a fixed pattern from an offset of
 * its own, so a byte that is lost, doubled, moved or from another stream shows where it is read.
 */
#pragma once

#include "base/reason.h"
#include "tests/conformance/harness/check.h"

#include <poll.h>
#include <sys/socket.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

/* More than the kernel or a link will take for a reader that is not reading. */
#define FLOOD (16 * MIB)

/* Lies in memory that all the processes of a case share, so any of them can go on with it. */
struct end {
    int fd;
    _Atomic uint64_t sent; /* offsets into the pattern */
    _Atomic uint64_t received;
    uint64_t tcp_sent; /* what TCP had carried when the warm-up ended */
    uint64_t tcp_received;
    uint32_t shifts;   /* how often it should have left TCP */
    bool is_returning; /* the next warm-up takes `shifts` as the least, and notes the true count */
    bool may_replay;   /* what it sent last may go again by TCP */
    _Atomic bool shifted;
    _Atomic bool warm;
    _Atomic bool settled; /* its carrier has been checked for the last time */
    int actor;            /* the index of the actor that holds it, or -1 */
};

struct pair {
    struct end *near;
    struct end *far;
};

/* connect.c */
struct pair new_pair(void);
struct end *other_end(const struct end *end);
int new_socket(int flags);
int listen_at(union endpoint *address); /* fills in the port */
void connect_to(int fd, const union endpoint *address);
struct pair pair_at(int listener, const union endpoint *address); /* the near end connects */
struct pair cold_pair(void); /* the seed says which end connects */
struct pair warm_pair(void);
void set_option(int fd, int level, int name, int value);
int get_option(int fd, int level, int name);
void set_blocking(const struct end *end, bool blocking);
void set_timeout(const struct end *end, int name, int milliseconds);
void set_linger(const struct end *end, int seconds);
int open_descriptors(void);

/* carrier.c: on kernel TCP these only check that no link is in use. */
struct record record_of(const struct end *end);
__attribute__((noreturn)) void fail_with_record(const struct end *end, const char *problem);
size_t window_size(void);
bool has_shifted(const struct end *end);
bool is_warm(const struct end *end);       /* has shifted, and as often as it should */
bool has_gone_back(const struct end *end); /* since the warm-up, also if it has shifted again */
void warm_up(struct pair pair);
void warm_up_leading(struct end *end, size_t unused); /* for ends in two threads or processes */
void warm_up_following(struct end *end, size_t unused);

/* A new pair that is as far towards its link as so many rounds bring it. It counts as settled. */
struct pair pair_after(int rounds, bool *shifted);

/* The next warm-up must bring the end to at least so many shifts. It is no longer settled. */
void expect_shifts(struct end *end, uint32_t least);

/*
 * For a writer that is about to exit, linger or shut down both ways with bytes unread: up to a
 * window of them may then count as TCP's, at both ends.
 */
void allow_replay(struct end *writer, size_t unused);

/*
 * The channel has taken every byte since the warm-up, and the connection has neither gone back nor
 * shifted again. With DEFAULT_STALL it may go back at any time, so it need only have shifted.
 */
void expect_link(struct end *end, size_t unused);

/* As expect_link(), for the last time. An end that is left unsettled is settled after the case. */
void settle(struct end *end, size_t unused);
void settle_all(void);

/*
 * A channel took payload, and the connection then went back for `reason`. One that has shifted
 * again no longer says why, and passes too. Settles both ends.
 */
void expect_hand_back(struct end *end, size_t reason);

/* No link has ever taken payload. Settles both ends. */
void expect_tcp(struct end *end, size_t reason);

/* Settles the end unless it is settled, and closes it. */
void close_end(struct end *end, size_t unused);

/* payload.c */
void next_bytes(const struct end *end, void *buffer, size_t size); /* what it sends next */
void check_bytes(const struct end *end, const void *buffer, size_t size);
ssize_t gave(struct end *end, ssize_t result); /* counts what a call wrote, and returns it */
ssize_t took(struct end *end, const void *buffer, ssize_t result); /* checks and counts likewise */
size_t unread(const struct end *end); /* sent to it, and not yet read */
char *map_buffer(size_t size);

ssize_t send_once(struct end *end, size_t size, int flags);
ssize_t recv_once(struct end *end, size_t size, int flags);
void put(struct end *end, size_t size);
void get(struct end *end, size_t size);
void get_unread(struct end *end, size_t unused);
void get_eof(struct end *end, size_t unused); /* reads what is unread, then the end */
void fill(struct end *end, size_t unused);    /* writes until nothing more will fit */
void shut(struct end *end, size_t how);
void exchange(struct pair pair); /* a few bytes each way */

/*
 * Whether a read may have fallen short of what poll or FIONREAD promised. On RDMA these count a
 * large send that is only advertised, and a writer that withdraws it sends copies a moment later.
 */
static inline bool was_withdrawn(ssize_t result)
{
    return options.carrier == CARRIER_RDMA && (result >= 0 || errno == EAGAIN);
}

#define ALL_EVENTS (POLLIN | POLLOUT | POLLPRI | POLLRDHUP)
int events_now(const struct end *end);
int queued(const struct end *end, unsigned long request);
void await_event(struct end *end, size_t event);
void await_unread(struct end *end, size_t unused);
void deliver(struct end *from, size_t size); /* put(), then await_unread() at the other end */

#ifndef IN_HARNESS
#define cold_pair() MARKED(cold_pair())
#define warm_pair() MARKED(warm_pair())
#define warm_up(pair) MARKED(warm_up(pair))
#define expect_link(end) MARKED(expect_link(end, 0))
#define allow_replay(writer) MARKED(allow_replay(writer, 0))
#define settle(end) MARKED(settle(end, 0))
#define expect_hand_back(end, reason) MARKED(expect_hand_back(end, reason))
#define expect_tcp(end, reason) MARKED(expect_tcp(end, reason))
#define close_end(end) MARKED(close_end(end, 0))
#define put(end, size) MARKED(put(end, size))
#define get(end, size) MARKED(get(end, size))
#define get_unread(end) MARKED(get_unread(end, 0))
#define get_eof(end) MARKED(get_eof(end, 0))
#define fill(end) MARKED(fill(end, 0))
#define shut(end, how) MARKED(shut(end, how))
#define exchange(pair) MARKED(exchange(pair))
#define await_event(end, event) MARKED(await_event(end, event))
#define await_unread(end) MARKED(await_unread(end, 0))
#define deliver(from, size) MARKED(deliver(from, size))
#endif
