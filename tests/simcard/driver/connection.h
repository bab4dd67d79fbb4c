/* A TCP connection with both ends here, every byte of which follows from its place in the stream.
 */
#pragma once

#include "base/reason.h"
#include "base/record.h"
#include "tests/simcard/driver/trial.h"

#include <pthread.h>
#include <sys/types.h>

enum side {
    CONNECTOR,
    ACCEPTOR,
    SIDES,
    NEITHER = SIDES,
};

struct end {
    int fd;
    const char *name;
    struct end *peer;
    uint64_t pattern; /* of what it sends */
    _Atomic uint64_t sent, received;
    struct record last; /* as it was just before the close */
};

struct connection {
    struct end ends[SIDES];
};

/* Shunt does not see the socket of the `plain` side being made, and so leaves it alone. */
struct connection *connection_open(enum side plain);

/* One between the other pair of addresses, which has a peer of its own. */
struct connection *connection_open_elsewhere(void);

/* Each socket has that traffic class from the start. */
struct connection *connection_open_in_classes(const int classes[SIDES]);
void connection_close(struct connection *connection);
void connections_describe(void);

/* Each end in turn sends a few bytes, which the other reads. */
void connection_exchange(struct connection *connection);

/* Exchanges bytes, and tells whether both directions are then on RDMA. */
bool connection_warm(struct connection *connection);
void connection_shift(struct connection *connection);

/* Exchanges bytes, and tells whether RDMA took all of these. */
bool connection_is_on_rdma(struct connection *connection);

/* One exchange on each, all at once. Tells of how many RDMA took all the bytes. */
size_t connections_count_on_rdma(struct connection *const *group, size_t count);

/* Exchanges bytes, and tells whether TCP took all of these, and both ends have a reason. */
bool connection_is_back_on_tcp(struct connection *connection);
uint64_t connection_sent_by(struct connection *connection, enum path path);

/* Both ends have used RDMA, have shifted that often or just once, and have no reason but this. */
void connection_expect_shifts(struct connection *connection, uint32_t shifts, enum reason reason);
void connection_expect_rdma(struct connection *connection, enum reason reason);

/* Neither end has ever left TCP. */
void connection_expect_tcp(struct connection *connection);

/* The records account for every byte. */
void connection_check_counts(struct connection *connection);

void end_set_class(const struct end *end, int traffic_class);
void end_escape(struct end *end);
void end_expect_tcp(struct end *end);
void end_close(struct end *end);
struct record end_record(struct end *end);

/* The bytes that `end` is to send after `ahead` others. */
void end_fill(const struct end *end, size_t ahead, uint8_t *buffer, size_t length);

/* Fails unless these are the bytes that `end` is to receive after `ahead` others. */
void end_verify(const struct end *end, size_t ahead, const uint8_t *buffer, size_t length);

/* Reads all that the other end has sent. */
void end_catch_up(struct end *end);

/* One call each, which moves the end's count on. The bytes are made, and verified. */
ssize_t end_send(struct end *end, uint8_t *buffer, size_t length, int flags);
ssize_t end_receive(struct end *end, uint8_t *buffer, size_t length, int flags);
