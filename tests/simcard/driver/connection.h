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
void connection_close(struct connection *connection);
void connections_describe(void);

/* Each end in turn sends a few bytes, which the other reads. */
void connection_exchange(struct connection *connection);

/* Exchanges bytes, and tells whether both directions are then on RDMA. */
bool connection_warm(struct connection *connection);
void connection_shift(struct connection *connection);

/* Both ends have used RDMA, and have no reason but this. */
void connection_expect_rdma(struct connection *connection, enum reason reason);

void end_escape(struct end *end);
void end_close(struct end *end);
struct record end_record(struct end *end);

/* The bytes that `end` is to send next. */
void end_fill(const struct end *end, uint8_t *buffer, size_t length);

/* Fails unless these are the bytes that `end` is to receive next. */
void end_verify(const struct end *end, const uint8_t *buffer, size_t length);

/* One call each, which moves the end's count on. The bytes are made, and verified. */
ssize_t end_send(struct end *end, uint8_t *buffer, size_t length, int flags);
ssize_t end_receive(struct end *end, uint8_t *buffer, size_t length, int flags);
