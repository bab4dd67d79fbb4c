#include "tests/simcard/driver/connection.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#define MAX_CONNECTIONS 1024
#define MOST_DESCRIBED 24
#define EXCHANGE_SIZE 96

/* The suite gives its namespace these. Their last bits put the two ends on different devices. */
static const char *const addresses[][2] = {
    {"198.51.100.1", "198.51.100.2"},
    {"2001:db8:1::1", "2001:db8:1::2"},
};

static struct connection connections[MAX_CONNECTIONS];
static size_t connection_count;

struct recipe {
    enum side plain;
    bool is_elsewhere;
    int classes[SIDES];
};

static void set_class(int fd, int traffic_class)
{
    int family = AF_INET;

    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    EXPECT(setsockopt(fd, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                      family == AF_INET ? IP_TOS : IPV6_TCLASS, &traffic_class,
                      sizeof traffic_class) == 0,
           "cannot set the class: %s", strerror(errno));
}

void end_set_class(const struct end *end, int traffic_class)
{
    set_class(end->fd, traffic_class);
}

static int bound_socket(enum side side, const struct recipe *recipe, union endpoint *address)
{
    const bool plain = recipe->plain == side;
    const bool v6 = (trial.seed % 4 == 0) != recipe->is_elsewhere;
    const int family = v6 ? AF_INET6 : AF_INET;
    const int fd = (plain ? PLAIN(socket) : socket)(family, SOCK_STREAM, 0);
    socklen_t length = v6 ? sizeof address->v6 : sizeof address->v4;

    *address = (union endpoint){.any.sa_family = family};
    inet_pton(family, addresses[v6][side],
              v6 ? (void *)&address->v6.sin6_addr : (void *)&address->v4.sin_addr);
    EXPECT(fd >= 0 && bind(fd, &address->any, length) == 0 &&
               getsockname(fd, &address->any, &length) == 0,
           "cannot bind to %s: %s", addresses[v6][side], strerror(errno));
    if (recipe->classes[side])
        set_class(fd, recipe->classes[side]);
    return fd;
}

static void start_end(struct connection *connection, enum side side, int fd)
{
    const int no_delay = chance_one_in(&trial.chance, 4) ? 0 : 1;
    struct end *const end = &connection->ends[side];

    EXPECT(fd >= 0, "no connection: %s", strerror(errno));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, sizeof no_delay);
    end->fd = fd;
    end->name = side == CONNECTOR ? "connector" : "acceptor";
    end->peer = &connection->ends[!side];
    end->pattern = chance_next(&trial.chance);
}

static struct connection *open_as(struct recipe recipe)
{
    const enum side plain = recipe.plain;
    struct connection *const connection = &connections[connection_count];
    union endpoint server, client;
    const int listener = bound_socket(ACCEPTOR, &recipe, &server);
    const int connector = bound_socket(CONNECTOR, &recipe, &client);
    const socklen_t length = endpoint_length(&server);

    EXPECT(connection_count < MAX_CONNECTIONS, "too many connections");
    EXPECT(listen(listener, 1) == 0 &&
               (plain == CONNECTOR ? PLAIN(connect) : connect)(connector, &server.any, length) == 0,
           "cannot connect: %s", strerror(errno));
    start_end(connection, CONNECTOR, connector);
    start_end(connection, ACCEPTOR,
              (plain == ACCEPTOR ? PLAIN(accept) : accept)(listener, NULL, NULL));
    close(listener);
    connection_count++;
    return connection;
}

struct connection *connection_open(enum side plain)
{
    return open_as((struct recipe){.plain = plain});
}

struct connection *connection_open_elsewhere(void)
{
    return open_as((struct recipe){.plain = NEITHER, .is_elsewhere = true});
}

struct connection *connection_open_in_classes(const int classes[SIDES])
{
    return open_as((struct recipe){.plain = NEITHER, .classes = {classes[0], classes[1]}});
}

static bool ask_shunt(const struct end *end, struct record *record)
{
    socklen_t length = sizeof *record;

    *record = end->last;
    return end->fd < 0 || getsockopt(end->fd, SOL_SHUNT, SHUNT_RECORD, record, &length) == 0;
}

struct record end_record(struct end *end)
{
    struct record record;

    EXPECT(ask_shunt(end, &record), "Shunt does not know the %s", end->name);
    return record;
}

/* Only the kernel can stamp packets. The option changes nothing that the trial looks at. */
void end_escape(struct end *end)
{
    const int on = 1;

    EXPECT(setsockopt(end->fd, SOL_SOCKET, SO_TIMESTAMP, &on, sizeof on) == 0, "setsockopt: %s",
           strerror(errno));

    const struct record record = end_record(end);

    EXPECT(record.sending_on == CARRIER_TCP && record.receiving_on == CARRIER_TCP,
           "the %s did not escape", end->name);
}

void end_expect_tcp(struct end *end)
{
    const struct record record = end_record(end);

    EXPECT(record.carrier == CARRIER_TCP && record.shifts == 0 &&
               record.sent[PATH_TCP] == end->sent && record.received[PATH_TCP] == end->received,
           "the %s left TCP", end->name);
}

void end_close(struct end *end)
{
    const int fd = end->fd;

    if (fd < 0)
        return;
    ask_shunt(end, &end->last);
    end->fd = -1;
    EXPECT(close(fd) == 0, "the %s cannot close: %s", end->name, strerror(errno));
}

void connection_close(struct connection *connection)
{
    struct end *const first = &connection->ends[chance_below(&trial.chance, 2)];

    end_close(first);
    end_close(first->peer);
}

static const char *reason_name(enum reason reason)
{
    return reason == REASON_NONE ? "none" : reason_word(reason);
}

static void describe_bytes(const char *way, uint64_t total, const uint64_t by[PATH_COUNT])
{
    printf(" %s %" PRIu64 " (tcp %" PRIu64 ", bcopy %" PRIu64 ", zcopy %" PRIu64 ")", way, total,
           by[PATH_TCP], by[PATH_BCOPY], by[PATH_ZCOPY]);
}

void connections_describe(void)
{
    for (size_t i = 0; i < min_size(connection_count, MOST_DESCRIBED); i++) {
        for (struct end *end = connections[i].ends; end < connections[i].ends + SIDES; end++) {
            struct record record;

            ask_shunt(end, &record);
            printf("%s %zu, fd %d: carrier %u, out %u, in %u, shifts %u, reason %s (%u);",
                   end->name, i, end->fd, record.carrier, record.sending_on, record.receiving_on,
                   record.shifts, reason_name(record.reason), record.detail);
            describe_bytes("sent", end->sent, record.sent);
            describe_bytes("received", end->received, record.received);
            putchar('\n');
        }
    }
}

static void fill(uint64_t pattern, uint64_t offset, uint8_t *buffer, size_t length)
{
    while (length > 0) {
        const uint64_t word = chance_mix(pattern + offset / sizeof word);
        const size_t skip = offset % sizeof word;
        const size_t step = min_size(sizeof word - skip, length);

        if (step == sizeof word)
            memcpy(buffer, &word, sizeof word);
        else
            memcpy(buffer, (const char *)&word + skip, step);
        buffer += step;
        offset += step;
        length -= step;
    }
}

void end_fill(const struct end *end, size_t ahead, uint8_t *buffer, size_t length)
{
    fill(end->pattern, end->sent + ahead, buffer, length);
}

void end_verify(const struct end *end, size_t ahead, const uint8_t *buffer, size_t length)
{
    uint8_t wanted[4096];

    for (size_t done = 0; done < length; done += sizeof wanted) {
        const size_t step = min_size(length - done, sizeof wanted);
        size_t same = 0;

        fill(end->peer->pattern, end->received + ahead + done, wanted, step);
        if (memcmp(buffer + done, wanted, step) == 0)
            continue;
        while (buffer[done + same] == wanted[same])
            same++;
        trial_fail("the %s got a wrong byte at %" PRIu64 ", in a read of %zu", end->name,
                   end->received + ahead + done + same, length);
    }
}

/* Keeps errno. The buffer is spoilt, so that a late read of it gives wrong bytes. */
static void take_back(const struct end *end, uint8_t *buffer, size_t length, size_t used)
{
    EXPECT(simcard_exposed(buffer, length) == 0, "a buffer of the %s is exposed after its call",
           end->name);
    memset(buffer, 0xee, used);
}

ssize_t end_send(struct end *end, uint8_t *buffer, size_t length, int flags)
{
    end_fill(end, 0, buffer, length);

    const ssize_t sent = send(end->fd, buffer, length, flags | MSG_NOSIGNAL);

    take_back(end, buffer, length, length);
    if (sent > 0)
        end->sent += (uint64_t)sent;
    return sent;
}

ssize_t end_receive(struct end *end, uint8_t *buffer, size_t length, int flags)
{
    const ssize_t received = recv(end->fd, buffer, length, flags);
    const size_t count = received > 0 ? (size_t)received : 0;

    end_verify(end, 0, buffer, count);
    take_back(end, buffer, length, count);
    if (!(flags & MSG_PEEK))
        end->received += count;
    return received;
}

void end_catch_up(struct end *end)
{
    uint8_t buffer[16384];

    while (end->received < end->peer->sent) {
        const size_t length = min_size(sizeof buffer, end->peer->sent - end->received);

        EXPECT(end_receive(end, buffer, length, 0) > 0, "the %s cannot receive: %s", end->name,
               strerror(errno));
    }
}

static void exchange_all(struct connection *const *group, size_t count)
{
    uint8_t buffer[EXCHANGE_SIZE];

    for (enum side side = CONNECTOR; side < SIDES; side++) {
        for (size_t i = 0; i < count; i++)
            EXPECT(end_send(&group[i]->ends[side], buffer, sizeof buffer, 0) == sizeof buffer,
                   "the %s cannot send: %s", group[i]->ends[side].name, strerror(errno));
        for (size_t i = 0; i < count; i++)
            end_catch_up(&group[i]->ends[!side]);
    }
}

void connection_exchange(struct connection *connection)
{
    exchange_all(&connection, 1);
}

bool connection_warm(struct connection *connection)
{
    bool shifted = true;

    for (int i = 0; i < 4; i++)
        connection_exchange(connection);
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        const struct record record = end_record(end);

        shifted &= record.sent[PATH_BCOPY] > 0 && record.received[PATH_BCOPY] > 0;
    }
    return shifted;
}

void connection_shift(struct connection *connection)
{
    AWAIT("waiting for the shift", connection_warm(connection));
}

static uint64_t copied_by_rdma(struct connection *connection)
{
    uint64_t bytes = 0;

    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        const struct record record = end_record(end);

        bytes += record.sent[PATH_BCOPY] + record.received[PATH_BCOPY];
    }
    return bytes;
}

size_t connections_count_on_rdma(struct connection *const *group, size_t count)
{
    uint64_t before[MAX_CONNECTIONS];
    size_t on_rdma = 0;

    for (size_t i = 0; i < count; i++)
        before[i] = copied_by_rdma(group[i]);
    exchange_all(group, count);
    for (size_t i = 0; i < count; i++)
        on_rdma += copied_by_rdma(group[i]) - before[i] == 2 * SIDES * EXCHANGE_SIZE;
    return on_rdma;
}

bool connection_is_on_rdma(struct connection *connection)
{
    for (int i = 0; i < 3; i++)
        connection_exchange(connection);
    return connections_count_on_rdma(&connection, 1) == 1;
}

uint64_t connection_sent_by(struct connection *connection, enum path path)
{
    return end_record(&connection->ends[CONNECTOR]).sent[path] +
           end_record(&connection->ends[ACCEPTOR]).sent[path];
}

bool connection_is_back_on_tcp(struct connection *connection)
{
    const uint64_t before = connection_sent_by(connection, PATH_TCP);

    connection_exchange(connection);
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++)
        if (end_record(end).reason == REASON_NONE)
            return false;
    return connection_sent_by(connection, PATH_TCP) - before >= SIDES * EXCHANGE_SIZE;
}

void connection_expect_shifts(struct connection *connection, uint32_t shifts, enum reason reason)
{
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        const struct record record = end_record(end);

        EXPECT(record.carrier == CARRIER_RDMA, "the %s never used RDMA", end->name);
        EXPECT(record.reason == reason, "the %s gives the reason %s, not %s", end->name,
               reason_name(record.reason), reason_name(reason));
        EXPECT(record.shifts == shifts, "the %s has shifted %u times, not %u", end->name,
               record.shifts, shifts);
    }
}

void connection_expect_rdma(struct connection *connection, enum reason reason)
{
    connection_expect_shifts(connection, 1, reason);
}

void connection_expect_tcp(struct connection *connection)
{
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++)
        end_expect_tcp(end);
}

static uint64_t sum(const uint64_t by[PATH_COUNT])
{
    return by[PATH_TCP] + by[PATH_SHM] + by[PATH_BCOPY] + by[PATH_ZCOPY];
}

void connection_check_counts(struct connection *connection)
{
    for (struct end *end = connection->ends; end < connection->ends + SIDES; end++) {
        const struct record record = end_record(end);

        EXPECT(sum(record.sent) == end->sent && sum(record.received) == end->received,
               "the %s's record has the wrong number of bytes", end->name);
        if (record.sent[PATH_BCOPY] > 0)
            trial_saw("bcopy");
        if (record.sent[PATH_ZCOPY] > 0)
            trial_saw("zcopy");
    }
}
